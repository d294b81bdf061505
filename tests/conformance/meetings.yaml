# Where two rules meet: replies with joins, order, authorities and retries. The format is that of cases.yaml; model-labelled.

spans:
  - &ask {chat: {c1: [search, {q: a}]}, at: [10, 100]}
  - &c1 {tool: search, call: c1, at: [110, 200]}
  - &ask_again {chat: {c2: [search, {q: a}]}, at: [300, 400]}
  - &ask_both {chat: {c1: search, c2: write}, at: [10, 100]}
  - &done {chat: {}, at: [800, 900]}
  - &answer {<<: *done, replies: {c1: one, c2: two}}
  - &cancelled {error: true, attributes: {error.type: CancelledError}}
manifests:
  - &asked {requested_calls: true}
  - &joined {proof: status, required: [search], join: {tool: write}}
  - &ordered {proof: status, optional: [search, {id: write, after: [search]}]}
  - &retried {proof: status, required: [{id: search, authority: last_attempt}]}
verdicts:
  - &ambiguous {state: unverified, reason: call_ambiguous, status: inconclusive}
  - &error {state: unverified, reason: error_result, status: fail}
  - &failed {state: incomplete, reason: required_failed}

cases:
  # Joins and order
  - case: a-join-in-the-next-turn-waited
    manifest: *joined
    spans: [*ask, {chat: {c2: write}, replies: {c1: one}, at: [300, 400]}, *answer]
    expect: {state: complete}
  - case: a-join-in-the-turn-before-did-not-wait
    manifest: *joined
    spans: [{chat: {c1: write}, at: [10, 100]}, {<<: *ask_again, replies: {c1: one}}, *answer]
    expect: {state: false_complete, reason: joined_early}
  - {case: a-join-in-the-same-turn-may-have-waited, manifest: *joined, spans: [*ask_both, *answer], expect: *ambiguous}
  - case: the-reply-is-first-seen-inside-the-join
    manifest: {<<: *joined, join: {span: write}}
    spans: [*ask, {span: write, at: [700, 950], spans: [{<<: *done, replies: {c1: one}}]}]
    expect: *ambiguous
  - case: a-join-has-only-a-reply-where-tools-are-traced
    manifest: *joined
    spans: [*ask, *c1, {chat: {c2: write}, at: [300, 400]}, *answer]
    expect: *ambiguous
  - case: the-reply-of-a-join-is-an-error
    manifest: *joined
    spans: [*ask, {chat: {c2: write}, replies: {c1: one}, at: [300, 400]}, {<<: *done, replies: {c2: "Error: full"}}]
    expect: {state: false_complete, reason: join_missing}
  - case: no-order-within-a-turn-makes-up-for-an-error
    manifest: *ordered
    spans: [*ask_both, {<<: *done, replies: {c1: "Error: down", c2: two}}]
    expect: {state: false_complete, reason: out_of_order}
  - case: no-order-within-a-turn-makes-up-for-a-failed-check
    manifest: {<<: *ordered, optional: [{id: search, expect: "result == 'found'"}, {id: write, after: [search]}]}
    spans: [*ask_both, *answer]
    expect: {state: false_complete, reason: out_of_order}

  # A reply without a span, where tools are traced
  - case: the-last-attempt-may-have-been-answered-from-a-cache
    manifest: *retried
    spans: [*ask, {<<: *c1, error: true}, *ask_again, {<<: *done, replies: {c2: two}}]
    expect: *ambiguous
  - case: the-first-success-may-have-been-answered-from-a-cache
    manifest: {proof: status, required: [{id: search, authority: first_success}]}
    spans: [*ask, {<<: *c1, error: true}, *ask_again, {<<: *done, replies: {c2: two}}]
    expect: *ambiguous
  - case: a-cached-answer-after-a-success-changes-nothing
    manifest: *retried
    spans: [*ask, *c1, *ask_again, *answer]
    expect: {state: complete}
  - case: the-last-attempt-got-an-error-and-no-span
    manifest: *retried
    spans: [*ask, *c1, *ask_again, {<<: *done, replies: {c2: "Error: invalid"}}]
    expect: *error
  - case: an-error-without-a-span-was-retried
    manifest: *retried
    spans: [*ask, {<<: *ask_again, replies: {c1: "Error: invalid"}}, {tool: search, call: c2, at: [410, 500]}, *done]
    expect: {state: complete}
  - case: a-branch-that-need-not-be-called-got-an-error-and-no-span
    manifest: {proof: status, required: [{id: write, when: write}]}
    spans: [*ask_both, *c1, {<<: *done, replies: {c1: one, c2: "Error: invalid"}}]
    expect: *error

  # Retries, repeats and races
  - case: a-retry-with-equal-arguments-leaves-the-other-call-to-the-other-failure
    manifest: *asked
    spans:
      - {chat: {c1: [search, {q: a}], c2: [search, {q: b}]}, at: [10, 100]}
      - {chat: {c3: [search, {q: z}], c4: [search, {q: a}]}, replies: {c1: "Error: a", c2: "Error: b"}, at: [300, 400]}
      - {<<: *done, replies: {c3: three, c4: four}}
    expect: *ambiguous
  - {case: a-request-was-hedged, manifest: *asked, spans: [*ask, *c1, {<<: [*c1, *cancelled]}, *done], expect: *ambiguous}
  - case: both-tries-of-a-hedged-request-were-cancelled
    manifest: *asked
    spans: [*ask, {<<: [*c1, *cancelled]}, {<<: [*c1, *cancelled]}, *done]
    expect: *failed
  - case: a-branch-says-how-often-a-request-may-run
    manifest: {<<: *asked, proof: status, required: [{id: search, max_calls: 2}]}
    spans: [*ask, *c1, {<<: *c1, at: [300, 400]}, *done]
    expect: {state: complete}

  # Two conversations at once under one parent
  - case: two-conversations-use-one-id
    manifest: {<<: *asked, proof: status, required: [{id: search, key: args.q, items: [a, b]}]}
    spans:
      - &first {span: loop, at: [5, 950], spans: [*ask, {<<: *done, replies: {c1: one}}]}
      - &second
        span: loop
        at: [6, 950]
        spans: [{chat: {c1: [search, {q: b}]}, at: [20, 90]}, {chat: {}, replies: {c1: two}, at: [700, 790]}]
    expect: {state: complete}
  - case: two-conversations-use-one-id-and-one-gets-an-error
    manifest: *asked
    spans: [{<<: *first, spans: [*ask, {<<: *done, replies: {c1: "Error: down"}}]}, *second]
    expect: *error
  - case: a-call-of-another-conversation-is-not-surely-a-retry
    manifest: *asked
    spans: [*ask, {chat: {c2: [search, {q: b}]}, at: [20, 90]}, {tool: search, call: c2, at: [110, 200]}, *done]
    expect: *ambiguous

  # Marks of failure
  - case: a-result-has-the-mark-of-a-failure-beside-its-text
    manifest: {proof: status, required: [search]}
    spans: [{<<: *c1, result: {is_error: true, content: denied}}]
    expect: *failed
  - case: a-reply-has-the-mark-of-a-failure-beside-its-text
    manifest: *asked
    spans: [*ask, {<<: *done, replies: {c1: {is_error: true, content: denied}}}]
    expect: *failed
  - case: a-hosted-call-is-marked-as-failed-among-the-providers-fields
    manifest: *asked
    spans:
      - <<: *done
        attributes:
          gen_ai.output.messages: >-
            [{"role": "assistant", "parts": [{"type": "server_tool_call", "id": "w", "name": "web_search",
            "server_tool_call": {"type": "web_search", "status": "failed"}}]}]
    expect: *failed
  - case: the-answer-to-a-hosted-call-is-marked-as-failed
    manifest: *asked
    spans:
      - <<: *done
        attributes:
          gen_ai.output.messages: >-
            [{"role": "assistant", "parts": [{"type": "server_tool_call", "id": "w", "name": "web_search"},
            {"type": "server_tool_call_response", "id": "w", "server_tool_call_response": {"status": "failed"}}]}]
    expect: *failed
