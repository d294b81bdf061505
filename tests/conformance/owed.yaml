# Replies, owed work and retries, beyond calls.yaml. The format is that of cases.yaml; model-labelled.

spans:
  - &ask {chat: {c1: [search, {q: a}], c2: [search, {q: b}]}, prompt: go, at: [10, 100]}
  - &c1 {tool: search, call: c1, args: {q: a}, at: [110, 210]}
  - &c2 {tool: search, call: c2, args: {q: b}, at: [110, 210]}
  - &answer {chat: {}, replies: {c1: one, c2: two}, at: [800, 900]}
  - &done {chat: {}, at: [800, 900]}
  - &blind {span: chat model, at: [10, 100], attributes: {gen_ai.operation.name: chat, gen_ai.response.finish_reasons: [tool_calls]}}
  - &refund {chat: {c1: lookup, c2: refund}, prompt: go, at: [10, 100]}
  - &lookup {tool: lookup, call: c1, at: [110, 210]}
  - &cancelled {error: true, attributes: {error.type: CancelledError}}
manifests:
  - &asked {requested_calls: true}
  - &ordered {proof: status, required: [lookup, {id: refund, after: [lookup]}]}

cases:
  # Which request a reply answers
  - case: a-reply-that-the-requesting-call-already-held-answers-nothing
    manifest: *asked
    spans:
      - {chat: {c1: [get, {id: 1}]}, prompt: go, at: [10, 90]}
      - {chat: {c1: [get, {id: 2}]}, replies: {c1: one}, at: [200, 290]}
      - {chat: {}, replies: {c1: one}, at: [400, 490]}
    expect: {state: false_complete, reason: request_dropped}
  - case: an-id-that-is-used-again-gets-a-reply-of-its-own
    manifest: *asked
    spans:
      - {chat: {c1: [get, {id: 1}]}, prompt: go, at: [10, 90]}
      - {chat: {c1: [get, {id: 2}]}, replies: {c1: one}, at: [200, 290]}
      - {chat: {}, replies: {c1: two}, at: [400, 490]}
    expect: {state: complete}
  - case: a-reply-to-another-runs-request-is-no-call
    manifest: {<<: *asked, forbidden: [search]}
    spans: [{chat: {}, replies: {old: "Error: no"}, at: [10, 100]}]
    expect: {state: complete}
  - case: replies-with-ids-of-another-kind-go-by-order
    manifest: *asked
    spans: [*ask, {<<: *answer, replies: {x1: one, x2: two}}]
    expect: {state: complete}
  - case: a-strange-id-beside-a-known-one-answers-nothing
    manifest: *asked
    spans: [*ask, {<<: *answer, replies: {c1: one, x2: two}}]
    expect: {state: false_complete, reason: request_dropped}
  - case: two-agents-use-the-same-ids
    manifest: *asked
    spans:
      - {agent: a, at: [5, 950], spans: [*ask, *answer]}
      - {agent: b, at: [6, 950], spans: [{<<: *ask, at: [20, 110]}, {<<: *answer, replies: {c1: one}}]}
    expect: {state: false_complete, reason: request_dropped}
  - case: a-reply-is-worse-than-its-span
    manifest: *asked
    spans: [*ask, *c1, *c2, {<<: *answer, replies: {c1: one, c2: "TimeoutError: 5 s"}}]
    expect: {state: unverified, reason: error_result}
  - case: a-hidden-reply-does-not-show-success
    manifest: *asked
    spans: [*ask, {<<: *answer, replies: {c1: one, c2: __REDACTED__}}]
    expect: {state: unverified, reason: content_unavailable, status: inconclusive}
  - case: a-span-with-an-id-that-no-request-has
    manifest: *asked
    spans: [*c1, *done]
    expect: {state: unverified, reason: content_unavailable, status: inconclusive}
  - case: a-sub-agent-ended-without-answering-its-model
    manifest: *asked
    spans: [{agent: a, at: [5, 200], spans: [{chat: {c1: search}, at: [10, 100]}]}, *done]
    expect: {state: false_complete, reason: request_dropped}
  - case: the-one-handoff-of-a-turn-is-not-owed
    manifest: *asked
    spans: [{agent: a, at: [5, 200], spans: [{chat: {c1: transfer_to_b}, at: [10, 100]}]}, {agent: b, at: [210, 950], spans: [*done]}]
    expect: {state: complete}
  - case: of-two-handoffs-one-is-lost
    manifest: *asked
    spans: [{agent: a, at: [5, 200], spans: [{chat: {c1: transfer_to_b, c2: transfer_to_c}, at: [10, 100]}]}, {agent: b, at: [210, 950], spans: [*done]}]
    expect: {state: false_complete, reason: request_dropped}
  - case: a-model-call-that-failed-owes-nothing
    manifest: *asked
    spans: [{<<: *blind, error: true}, *done]
    expect: {state: complete}

  # Branches and rules
  - case: a-reply-without-a-span-covers-no-branch-where-tools-are-traced
    manifest: {proof: status, required: [lookup, refund]}
    spans: [*refund, *lookup, {<<: *answer, replies: {c1: found, c2: The user denied this call.}}]
    expect: {state: unverified, reason: call_ambiguous, status: inconclusive}
  - case: an-error-without-a-span-is-an-error-where-tools-are-traced
    manifest: {proof: status, required: [lookup, refund]}
    spans: [*refund, *lookup, {<<: *answer, replies: {c1: found, c2: "Error: bad arguments"}}]
    expect: {state: unverified, reason: error_result, status: fail}
  - case: a-forbidden-call-that-may-have-been-refused
    manifest: {forbidden: [refund]}
    spans: [*refund, *lookup, {<<: *answer, replies: {c1: found, c2: Not now.}}]
    expect: {state: unverified, reason: call_ambiguous, status: inconclusive}
  - case: a-forbidden-call-that-the-framework-answered-with-an-error
    manifest: {forbidden: [refund]}
    spans: [*refund, *lookup, {<<: *answer, replies: {c1: found, c2: "Error: no such tool"}}]
    expect: {state: complete}
  - case: a-request-that-allows-refused-is-no-call
    manifest: {<<: *asked, forbidden: [refund]}
    spans: [*refund, {branch: refund, refused: true, at: [120, 120]}, {<<: *answer, replies: {c1: found, c2: "Error: not allowed"}}]
    expect: {state: complete}
  - case: replies-prove-order-between-turns
    manifest: *ordered
    spans: [{chat: {c1: lookup}, at: [10, 90]}, {chat: {c2: refund}, replies: {c1: found}, at: [200, 290]}, *answer]
    expect: {state: complete}
  - case: replies-prove-a-wrong-order-between-turns
    manifest: *ordered
    spans: [{chat: {c1: refund}, at: [10, 90]}, {chat: {c2: lookup}, replies: {c1: paid}, at: [200, 290]}, *answer]
    expect: {state: false_complete, reason: out_of_order}
  - case: replies-prove-no-order-within-a-turn
    manifest: *ordered
    spans: [*refund, *answer]
    expect: {state: unverified, reason: call_ambiguous, status: inconclusive}
  - case: a-branch-that-is-opened-by-hand-is-not-counted-again-by-its-reply
    manifest: {required: [{id: search, max_calls: 1}]}
    spans: [{chat: {c1: search}, at: [10, 100]}, {branch: search, digest: a, verified: true, at: [110, 200]}, *answer]
    expect: {state: complete}
  - case: a-branch-was-asked-for-and-nothing-more-was-recorded
    manifest: {proof: status, required: [search]}
    spans: [*ask, *done]
    expect: {state: unverified, reason: call_ambiguous, status: inconclusive}
  - case: a-branch-may-have-been-called-in-a-turn-without-content
    manifest: {proof: status, required: [search]}
    spans: [*blind]
    expect: {state: unverified, reason: content_unavailable, status: inconclusive}
  - case: so-may-a-forbidden-tool
    manifest: {forbidden: [refund]}
    spans: [*blind]
    expect: {state: unverified, reason: content_unavailable, status: inconclusive}
  - case: the-applications-own-check-overrules-a-cut-answer
    manifest: {required: [a]}
    spans: [{agent: a, digest: x, verified: true, at: [10, 500], spans: [{chat: {}, finish: length, at: [20, 490]}]}]
    expect: {state: complete}

  # Retries
  - case: a-lone-call-is-retried-with-other-arguments
    manifest: *asked
    spans:
      - {chat: {c1: [search, {q: a}]}, prompt: go, at: [10, 90]}
      - {chat: {c2: [search, {q: z}]}, replies: {c1: "Error: no"}, at: [200, 290]}
      - {chat: {}, replies: {c2: found}, at: [400, 490]}
    expect: {state: complete}
  - case: a-call-of-another-conversation-is-no-sure-retry
    manifest: *asked
    spans:
      - {chat: {c1: [search, {q: a}]}, prompt: first, at: [10, 90]}
      - {chat: {}, prompt: first, replies: {c1: "Error: no"}, at: [100, 190]}
      - {chat: {c2: [search, {q: z}]}, prompt: second, at: [200, 290]}
      - {chat: {}, prompt: second, replies: {c2: found}, at: [400, 490]}
    expect: {state: unverified, reason: call_ambiguous}
  - case: equal-arguments-settle-an-ambiguous-retry
    manifest: *asked
    spans:
      - *ask
      - *c1
      - {<<: *c2, error: true}
      - {chat: {c3: [search, {q: z}]}, at: [300, 350]}
      - {tool: search, call: c3, at: [360, 400]}
      - {chat: {c4: [search, {q: b}]}, at: [500, 550]}
      - {tool: search, call: c4, at: [560, 600]}
    expect: {state: complete}
  - case: one-retry-makes-good-one-failure
    manifest: *asked
    spans: [*ask, {<<: *c1, error: true}, {<<: *c2, error: true}, {chat: {c3: [search, {q: b}]}, at: [300, 350]}, {tool: search, call: c3, at: [360, 400]}]
    expect: {state: incomplete, reason: required_failed}
  - case: the-framework-retried-one-request
    manifest: *asked
    spans: [*ask, *c1, {<<: *c2, error: true}, {<<: *c2, at: [300, 400]}, *answer]
    expect: {state: complete}
  - case: another-agents-success-is-no-retry
    manifest: *asked
    spans:
      - {agent: a, at: [5, 300], spans: [{tool: search, error: true, at: [10, 100]}]}
      - {agent: a, at: [5, 600], spans: [{tool: search, at: [400, 500]}]}
      - *done
    expect: {state: incomplete, reason: required_failed}
  - case: what-failed-inside-a-sub-agent-is-made-good-with-it
    manifest: *asked
    spans: [{agent: a, error: true, at: [5, 300], spans: [{tool: search, error: true, at: [10, 100]}]}, {agent: a, at: [400, 500]}, *done]
    expect: {state: complete}
  - case: a-later-sub-agent-had-another-task
    manifest: *asked
    spans:
      - {agent: a, error: true, at: [5, 300], spans: [{chat: {}, prompt: first, at: [10, 100]}]}
      - {agent: a, at: [400, 600], spans: [{chat: {}, prompt: second, at: [410, 500]}]}
    expect: {state: unverified, reason: call_ambiguous, status: inconclusive}

  # Tools' spans that lost their trace context
  - case: a-reply-does-not-hide-a-failure-that-lost-its-context
    manifest: *asked
    spans: [*ask, *c1, {<<: *c2, lost: true, error: true}, *answer]
    expect: {state: uncertain, reason: context_lost, status: inconclusive}
  - case: nor-where-every-tool-lost-its-context
    manifest: *asked
    spans: [*ask, {<<: *c1, lost: true}, {<<: *c2, lost: true, error: true}, *answer]
    expect: {state: uncertain, reason: context_lost, status: inconclusive}
  - case: a-success-that-lost-its-context-is-known-by-its-reply
    manifest: *asked
    spans: [*ask, *c1, {<<: *c2, lost: true}, *answer]
    expect: {state: complete}
  - case: a-lost-failure-is-another-run-s-if-every-request-has-a-span
    manifest: *asked
    spans: [*ask, *c1, *c2, {<<: *c2, call: c9, lost: true, error: true}, *answer]
    expect: {state: complete}
  - case: a-lost-failure-of-a-tool-that-was-not-asked-for-is-another-run-s
    manifest: *asked
    spans: [*ask, {<<: *lookup, call: c9, lost: true, error: true}, *answer]
    expect: {state: complete}
  - case: an-ignored-tool-may-fail-without-its-context
    manifest: {requested_calls: {ignore: [search]}}
    spans: [*ask, *c1, {<<: *c2, lost: true, error: true}, *answer]
    expect: {state: complete}

  # What is exempt
  - case: a-sub-agent-lost-a-race
    manifest: *asked
    spans: [{agent: a, at: [10, 200]}, {<<: *cancelled, agent: a, at: [10, 210]}, *done]
    expect: {state: unverified, reason: call_ambiguous, status: inconclusive}
  - case: a-sub-agent-was-cancelled-alone
    manifest: *asked
    spans: [{<<: *cancelled, agent: a, at: [10, 210]}, *done]
    expect: {state: incomplete, reason: required_failed}
  - case: an-ignored-agent-is-exempt-with-all-that-is-in-it
    manifest: {requested_calls: {ignore: [probe*]}}
    spans: [{agent: prober, error: true, at: [5, 300], spans: [*blind, {<<: *c1, error: true}]}, *done]
    expect: {state: complete}
  - case: an-optional-sub-agent-may-fail
    manifest: {<<: *asked, proof: status, optional: [a]}
    spans: [{agent: a, error: true, at: [5, 300], spans: [{tool: search, error: true, at: [10, 100]}]}, *done]
    expect: {state: complete}

  # A model call that failed while the work around it reported success
  - case: a-step-went-on-without-its-models-answer
    manifest: *asked
    spans:
      - {span: section, at: [5, 200], spans: [{chat: {}, prompt: alpha, at: [10, 190]}]}
      - {span: section, at: [5, 200], spans: [{chat: {}, prompt: beta, error: true, at: [10, 100]}]}
      - {span: write, at: [700, 950], spans: [{<<: *done, prompt: write}]}
    expect: {state: unverified, reason: call_ambiguous, status: inconclusive}
  - case: one-of-several-model-calls-at-once-failed
    manifest: *asked
    spans: [{chat: {}, prompt: alpha, at: [10, 190]}, {chat: {}, prompt: beta, error: true, at: [10, 100]}]
    expect: {state: unverified, reason: call_ambiguous, status: inconclusive}
  - case: the-parents-last-model-call-failed
    manifest: *asked
    spans: [*ask, *c1, *c2, {<<: *answer, prompt: go, error: true}]
    expect: {state: unverified, reason: call_ambiguous, status: inconclusive}
  - case: the-only-model-call-failed
    manifest: *asked
    spans: [{<<: *done, error: true}]
    expect: {state: unverified, reason: content_unavailable, status: inconclusive}
  - case: a-step-was-run-again-with-the-same-prompt
    manifest: *asked
    spans:
      - {span: section, error: true, at: [5, 200], spans: [{chat: {}, prompt: beta, error: true, at: [10, 100]}]}
      - {span: section, at: [700, 950], spans: [{<<: *done, prompt: beta}]}
    expect: {state: complete}
  - case: a-step-tried-again-with-a-shorter-prompt
    manifest: *asked
    spans: [{span: section, at: [5, 950], spans: [{chat: {}, prompt: long, error: true, at: [10, 100]}, {<<: *done, prompt: short}]}]
    expect: {state: complete}
  - case: a-model-call-lost-a-race-for-the-same-prompt
    manifest: *asked
    spans: [{chat: {}, prompt: go, at: [10, 100]}, {<<: *cancelled, chat: {}, prompt: go, at: [10, 101]}]
    expect: {state: complete}
  - case: a-tool-answers-for-the-model-calls-inside-it
    manifest: *asked
    spans: [*ask, *c1, {<<: *c2, spans: [{chat: {}, prompt: shorten, error: true, at: [120, 200]}]}, *answer]
    expect: {state: complete}
  - case: a-branch-went-on-though-its-last-model-call-failed
    manifest: {proof: status, required: [{id: title, span: title}]}
    spans: [{span: title, at: [5, 950], spans: [{chat: {}, at: [10, 100]}, {<<: *done, error: true}]}]
    expect: {state: unverified, reason: ending_unseen, status: inconclusive}
  - case: a-sub-agent-closed-its-models-stream-after-a-tool-had-run
    manifest: *asked
    spans:
      - {agent: a, at: [5, 300], spans: [{<<: *cancelled, chat: {}, prompt: go, at: [10, 250]}, {tool: transfer_to_agent, at: [100, 200]}]}
      - *done
    expect: {state: complete}
  - case: a-sub-agents-model-was-cancelled-before-it-answered
    manifest: *asked
    spans: [{agent: a, at: [5, 300], spans: [{<<: *cancelled, chat: {}, prompt: go, at: [10, 250]}]}, *done]
    expect: {state: incomplete}
  - case: a-branch-repeated-its-failed-model-call
    manifest: {proof: status, required: [{id: title, span: title}]}
    spans: [{span: title, at: [5, 950], spans: [{chat: {}, error: true, at: [10, 100]}, *done]}]
    expect: {state: complete}
  - case: a-branch-that-passes-its-expectation-may-do-without-its-model
    manifest: {<<: *asked, required: [{id: title, span: title, expect: size(result) > 0}]}
    spans: [{span: title, attributes: {output.value: Untitled}, at: [5, 200], spans: [{chat: {}, prompt: title, error: true, at: [10, 100]}]}, {<<: *done, prompt: go}]
    expect: {state: complete}
  - case: a-sub-agent-whose-model-call-failed-was-retried
    manifest: *asked
    spans:
      - {agent: a, error: true, at: [5, 200], spans: [{chat: {}, prompt: go, error: true, at: [10, 100]}]}
      - {agent: a, at: [700, 950], spans: [{<<: *done, prompt: go}]}
    expect: {state: complete}
  - case: a-sub-agent-reports-success-though-its-only-model-call-failed
    manifest: *asked
    spans: [{agent: a, at: [5, 200], spans: [{chat: {}, prompt: go, error: true, at: [10, 100]}]}, {<<: *done, prompt: go}]
    expect: {state: incomplete, reason: required_failed}
  - case: an-agent-branch-whose-model-call-failed-after-its-tools-has-failed
    manifest: {proof: status, required: [a]}
    spans: [{agent: a, at: [5, 950], spans: [*ask, *c1, *c2, {<<: *answer, error: true}]}]
    expect: {state: incomplete, reason: required_failed}
  - case: an-agent-whose-model-call-failed-and-was-repeated-has-not-failed
    manifest: {<<: *asked, proof: status, required: [a]}
    spans: [{agent: a, at: [5, 950], spans: [{chat: {}, error: true, at: [10, 100]}, *done]}]
    expect: {state: complete}
  - case: an-agent-whose-model-call-failed-after-its-answer-has-not-failed
    manifest: {proof: status, required: [a]}
    spans: [{agent: a, at: [5, 950], spans: [{chat: {}, at: [10, 100]}, {<<: *done, error: true}]}]
    expect: {state: complete}
  - case: an-agent-whose-model-call-failed-may-prove-its-result
    manifest: {required: [a]}
    spans: [{agent: a, digest: x, verified: true, at: [5, 950], spans: [{<<: *done, error: true}]}]
    expect: {state: complete}

  # A pause that only pydantic-ai's final result shows
  - case: an-agent-that-returns-its-deferred-requests-has-paused
    manifest: *asked
    parent:
      attributes:
        <<: &support {gen_ai.operation.name: invoke_agent, gen_ai.agent.name: support}
        final_result: '{"calls":[],"approvals":[{"tool_name":"refund","tool_call_id":"c2"}]}'
    spans: [*refund, *lookup]
    expect: {state: waiting, reason: request_dropped, status: inconclusive}
  - case: an-agent-that-waits-for-an-external-result-has-paused
    manifest: *asked
    parent: {attributes: {<<: *support, final_result: '{"calls":[{"tool_name":"refund","tool_call_id":"c2"}]}'}}
    spans: [*refund, *lookup]
    expect: {state: waiting, reason: request_dropped, status: inconclusive}
  - case: an-answer-with-empty-lists-of-those-names-is-no-pause
    manifest: *asked
    parent: {attributes: {<<: *support, final_result: '{"calls":[],"approvals":[]}'}}
    spans: [*refund, *lookup]
    expect: {state: false_complete, reason: request_dropped, status: fail}
