# More cases of plans that the run makes itself. The format is that of cases.yaml; model-labelled.

spans:
  - &plan {tool: plan, result: {topics: [a, b]}, at: [10, 100]}
  - &a {tool: research, args: {topic: a}, result: {links: [x]}, at: [110, 300]}
  - &b {tool: research, args: {topic: b}, result: {links: [y]}, at: [110, 300]}
branches:
  - &research {id: research, key: args.topic, items: {from: plan, value: result.topics}}
  - &counted {id: research, authority: each, min_calls: {from: plan, value: size(result.topics)}}
manifests:
  - &planned {proof: status, required: [{id: plan, authority: last_attempt}, *research]}
  - &may_plan {proof: status, required: [*research], optional: [plan]}
  - &claim {proof: status, required: [{id: refund, when: {value: "result.contains('refunded')"}}]}
  - &agents {proof: status, required: [plan, {<<: *research, key: args, authority: last_attempt}]}
outcomes:
  - &complete {state: complete}
  - &missing {state: false_complete, reason: required_missing, status: fail}
  - &unread {state: unverified, reason: content_unavailable, status: inconclusive}
  - &wrong {state: unverified, reason: check_failed}

cases:
  - {case: an-empty-plan-owes-nothing, manifest: *planned, spans: [{<<: *plan, result: {topics: []}}], expect: *complete}
  - {case: no-plan-was-made, manifest: *planned, spans: [*a, *b], expect: *missing}
  - {case: an-optional-planner-was-not-called, manifest: *may_plan, expect: *complete}
  - {case: an-optional-plan-is-owed-once-made, manifest: *may_plan, spans: [*plan, *a], expect: *missing}
  - {case: an-optional-plan-was-not-recorded, manifest: *may_plan, spans: [{tool: plan, at: [10, 100]}], expect: *unread}
  - {case: an-optional-plan-has-another-shape, manifest: *may_plan, spans: [{<<: *plan, result: {topics: a}}], expect: *wrong}
  - {case: an-optional-planner-outlives-the-parent, manifest: *may_plan, spans: [{<<: *plan, at: [10, 1100]}], expect: *missing}
  - {case: a-plan-with-a-null, manifest: *planned, spans: [{<<: *plan, result: {topics: [a, null]}}, *a], expect: *wrong}
  - case: a-failed-call-plans-nothing
    manifest: *planned
    spans: [{<<: *plan, result: {topics: [c]}, error: true, at: [1, 5]}, *plan, *a, *b]
    expect: *complete
  - case: an-apology-is-made-good-by-a-plan
    manifest: *planned
    spans: [{<<: *plan, result: sorry, at: [1, 5]}, *plan, *a, *b]
    expect: *complete
  - case: an-unrecorded-plan-is-not-made-good
    manifest: *planned
    spans: [{tool: plan, at: [1, 5]}, *plan, *a, *b]
    expect: *unread
  - case: a-known-item-is-missing-beside-an-unrecorded-plan
    manifest: *planned
    spans: [{tool: plan, at: [1, 5]}, *plan, *a]
    expect: {<<: *unread, status: fail}
  - case: the-plan-may-come-after-the-work
    manifest: *planned
    spans: [*a, *b, {<<: *plan, at: [400, 500]}]
    expect: *complete
  - case: items-are-compared-as-text
    manifest: *planned
    spans: [{<<: *plan, result: {topics: [7, "7", 8.0]}}, {<<: *a, args: {topic: "7"}}, {<<: *b, args: {topic: 8}}]
    expect: *complete
  - case: a-planned-item-failed
    manifest: *planned
    spans: [*plan, *a, {<<: *b, error: true}]
    expect: {state: incomplete, reason: required_failed}
  - case: each-step-plans-the-next
    manifest: &chain
      proof: status
      required: [{id: fetch, key: args.url, items: {from: research, value: result.links}}, *research, plan]
    spans: [*plan, *a, *b, {tool: fetch, args: {url: x}, at: [400, 500]}]
    expect: *missing
  - {case: an-empty-plan-ends-the-chain, manifest: *chain, spans: [{<<: *plan, result: {topics: []}}], expect: *complete}

  - {case: as-many-calls-as-planned, manifest: &count {proof: status, required: [{id: plan, authority: each}, *counted]}, spans: [*plan, *a, *b], expect: *complete}
  - {case: a-count-of-none, manifest: *count, spans: [{<<: *plan, result: {topics: []}}], expect: *complete}
  - {case: a-later-plan-cannot-lower-the-count, manifest: *count, spans: [*plan, *a, {<<: *plan, result: {topics: []}, at: [400, 500]}], expect: *missing}
  - case: a-count-that-is-no-whole-number
    manifest: {proof: status, required: [plan, {<<: *counted, min_calls: {from: plan, value: result.n}}]}
    spans: [{<<: *plan, result: {n: 1.5}}, *a, *b]
    expect: *wrong
  - case: too-few-items-were-planned
    manifest: &three {proof: status, required: [plan, {<<: *research, min_calls: 3}]}
    spans: [*plan, *a, *b]
    expect: *missing
  - {case: unknown-items-are-not-too-few, manifest: *three, spans: [{tool: plan, at: [10, 100]}], expect: *unread}
  - case: a-count-of-keys
    manifest: {proof: status, required: [plan, {<<: *counted, authority: last_attempt, key: args.topic}]}
    spans: [*plan, *a, {<<: *a, at: [400, 500]}]
    expect: *missing

  - case: a-result-makes-a-branch-owed
    manifest: &escalate {proof: status, required: [{id: page, when: {from: scan, value: result.bad}}], optional: [{id: scan, authority: each}]}
    spans: [{tool: scan, result: {bad: true}, at: [10, 20]}, {tool: scan, result: {bad: false}, at: [30, 40]}]
    expect: *missing
  - {case: a-result-leaves-it-unowed, manifest: *escalate, spans: [{tool: scan, result: {bad: false}, at: [10, 20]}], expect: *complete}
  - {case: nobody-knows-whether-it-is-owed, manifest: *escalate, spans: [{tool: scan, at: [10, 20]}], expect: *unread}
  - {case: it-ran-whether-owed-or-not, manifest: *escalate, spans: [{tool: scan, at: [10, 20]}, {tool: page, at: [30, 40]}], expect: *complete}
  - {case: it-need-not-be-called, manifest: {required: [{id: research, when: research, expect: result.n > 0}]}, expect: *complete}
  - {case: no-model-output-was-seen, manifest: *claim, expect: *unread}
  - case: one-model-output-was-not-recorded
    manifest: *claim
    spans: [{chat: {}, says: Hello., at: [10, 20]}, {span: chat, attributes: {gen_ai.operation.name: chat}, at: [30, 40]}]
    expect: *unread
  - case: a-claim-in-json
    manifest: *claim
    spans: [{chat: {}, says: '{"note": "refunded"}', at: [10, 20]}]
    expect: *missing
  - case: a-field-of-the-answer-makes-it-owed
    manifest: {proof: status, required: [{id: refund, when: {value: result.refunded}}]}
    spans: [{chat: {c1: look}, at: [1, 5]}, {chat: {}, says: '{"refunded": true}', at: [10, 20]}]
    expect: *missing
  - case: the-user-asked-for-it
    manifest: {proof: status, required: [{id: refund, when: {value: "args.contains('money back')"}}]}
    spans: [{chat: {}, prompt: I want my money back., says: Hello., at: [10, 20]}]
    expect: *missing
  - case: the-parent-lists-what-it-did
    manifest: {proof: status, required: [{<<: *research, items: {value: result.topics}}]}
    spans: [{chat: {}, says: Let me see., at: [10, 20]}, *a, {chat: {}, says: '{"topics": ["a", "b"]}', at: [400, 500]}]
    expect: *missing

  - case: an-agents-key-is-its-first-prompt
    manifest: *agents
    spans:
      - *plan
      - &agent_a {agent: research, at: [110, 300], spans: [{chat: {}, prompt: a, at: [120, 150]}, {chat: {}, prompt: b, at: [160, 200]}]}
    expect: *missing
  - case: an-agent-whose-model-failed-is-retried
    manifest: *agents
    spans:
      - *plan
      - *agent_a
      - {agent: research, error: true, at: [110, 300], spans: [{chat: {}, prompt: b, error: true, at: [120, 150]}]}
      - {agent: research, at: [310, 400], spans: [{chat: {}, prompt: b, at: [320, 350]}]}
    expect: *complete
  - case: a-model-inside-an-agents-tool-is-not-the-agents
    manifest: {required: [{id: writer, expect: "result == 'Done.'"}]}
    spans:
      - agent: writer
        at: [10, 300]
        spans: [{chat: {}, says: Done., at: [20, 50]}, {tool: title, at: [60, 200], spans: [{chat: {}, says: Other., at: [70, 90]}]}]
    expect: *complete
  - case: a-tools-own-result-goes-before-that-of-its-agent
    manifest: {required: [{id: docs, expect: result.n > 0}]}
    spans: [{tool: docs, result: {n: 1}, at: [10, 300], spans: [{agent: docs, at: [20, 200], spans: [{chat: {}, says: One., at: [30, 90]}]}]}]
    expect: *complete
  - case: an-agent-that-ends-on-a-call-has-no-known-result
    manifest: {required: [{id: writer, expect: size(result) > 0}]}
    spans: [{agent: writer, at: [10, 300], spans: [{chat: {c1: hand_over}, at: [20, 50]}]}]
    expect: *unread

  - case: a-plan-without-tool-spans
    manifest: *planned
    spans:
      - {chat: {c1: plan}, at: [10, 20]}
      - {chat: {c2: [research, {topic: a}]}, replies: {c1: {topics: [a, b]}}, at: [30, 40]}
      - {chat: {}, replies: {c1: {topics: [a, b]}, c2: found}, at: [50, 60]}
    expect: *missing
  - case: a-plan-without-tool-spans-was-carried-out
    manifest: *planned
    spans:
      - {chat: {c1: plan}, at: [10, 20]}
      - {chat: {c2: [research, {topic: a}], c3: [research, {topic: b}]}, replies: {c1: {topics: [a, b]}}, at: [30, 40]}
      - {chat: {}, replies: {c1: {topics: [a, b]}, c2: found, c3: found}, at: [50, 60]}
    expect: *complete
  - case: a-loop-whose-outputs-were-not-recorded
    manifest: *planned
    spans: [&unread_turn {span: chat, attributes: {gen_ai.operation.name: chat, gen_ai.response.finish_reasons: [tool_calls]}, at: [10, 20]}]
    expect: *unread
  - {case: an-optional-plan-may-hide-in-an-unread-output, manifest: *may_plan, spans: [*unread_turn], expect: *unread}
  - case: a-plan-may-have-come-from-a-cache
    manifest: *may_plan
    spans:
      - {chat: {c1: plan, c2: other}, at: [10, 20]}
      - {tool: other, call: c2, at: [22, 28]}
      - {chat: {}, replies: {c1: {topics: [a]}, c2: fine}, at: [30, 40]}
    expect: *unread
  - case: a-model-call-outlives-the-parent
    manifest: *claim
    spans: [{chat: {}, says: Hello., at: [10, 20]}, {chat: {}, says: Bye., at: [30, 1100]}]
    expect: *unread
  - case: three-nested-spans-are-one-model-call
    manifest: *claim
    spans: [{chat: {}, says: Hello., at: [1, 40], spans: [{<<: *unread_turn, at: [5, 30], spans: [*unread_turn]}]}]
    expect: *complete
  - case: an-agents-prompt-and-answer-in-one-span
    manifest: &echo {required: [{id: writer, expect: result.contains(args)}]}
    spans: [{agent: writer, at: [10, 300], spans: [{chat: {}, prompt: tea, says: About tea., at: [20, 50]}]}]
    expect: *complete
  - case: an-agents-prompt-and-answer-in-two-spans
    needs_two_spans: true
    manifest: *echo
    spans:
      - agent: writer
        at: [10, 300]
        spans: [{chat: {}, prompt: tea, says: Hm., at: [20, 50]}, {chat: {}, prompt: go on, says: About tea., at: [60, 90]}]
    expect: *complete

  - case: lists-with-patterns-and-repeats
    manifest: {proof: status, required: [{id: login, tool: [sso_*, by_name]}, {id: find, agent: [web, web, docs], span: [x, invoke_agent web]}]}
    spans: [{tool: sso_saml, at: [10, 90]}, {agent: web, at: [100, 200]}]
    expect: *complete
  - case: a-list-of-forbidden-tools
    manifest: {forbidden: [{tool: [drop, wipe]}]}
    spans: [{tool: wipe, at: [10, 90]}]
    expect: {state: false_complete, reason: forbidden_call}
