# Wrong, or unknown; and calls without trace context. The format is that of cases.yaml. Expected values are model-labelled.

spans:
  - &a {tool: a, at: [10, 100]}
  - &lost {tool: a, lost: true, error: true, at: [110, 200]}
manifests:
  - &one {proof: status, required: [a]}
  - &checked {required: [{id: a, expect: result.ok}]}

cases:
  - case: unrecorded-content-is-no-alarm
    manifest: *checked
    spans: [*a]
    expect: {state: unverified, reason: content_unavailable, status: inconclusive}
  - case: unrecorded-content-does-not-hide-a-missing-branch
    manifest: {required: [{id: a, expect: result.ok}, b]}
    spans: [*a]
    expect: {state: unverified, reason: content_unavailable, status: fail}
  - case: unrecorded-content-does-not-hide-a-failed-parent
    manifest: *checked
    parent: {error: true}
    spans: [*a]
    expect: {reason: content_unavailable, status: fail}
  - case: unrecorded-content-does-not-hide-serial-work
    manifest: {proof: status, required: [{id: a, expect: result.ok}, b], overlap: [{name: g, min_peak: 2}]}
    spans: [*a, {tool: b, at: [100, 200]}]
    expect: {reason: content_unavailable, status: fail, overlap.status: fail}
  - case: a-late-parent-is-no-fault-of-a-branch-that-was-in-time
    manifest: {deadline: 500ms, required: [{id: a, expect: result.ok}]}
    spans: [*a]
    expect: {reason: content_unavailable, status: inconclusive}
  - case: a-quorum-that-may-have-been-met
    manifest: {optional: [{id: a, expect: result.ok}, b], optional_quorum: 1}
    spans: [*a]
    expect: {state: unverified, reason: content_unavailable, status: inconclusive}
  - case: a-quorum-that-cannot-have-been-met
    manifest: {optional: [{id: a, expect: result.ok}, b], optional_quorum: 2}
    spans: [*a]
    expect: {state: false_complete, reason: quorum_not_met, status: fail}

  - case: a-call-failed-without-its-context
    manifest: *one
    spans: [*a, *lost]
    expect: {state: uncertain, reason: context_lost, status: inconclusive}
  - case: a-sub-agent-failed-without-its-context
    manifest: *one
    spans: [*a, {agent: a, lost: true, error: true, at: [110, 200]}]
    expect: {state: uncertain, reason: context_lost, status: inconclusive}
  - case: a-branch-that-may-have-lost-its-context-is-not-missing
    manifest: {proof: status, required: [a], overlap: [{name: g, min_peak: 1}]}
    spans: [*lost]
    expect: {reason: context_lost, status: inconclusive, overlap.status: inconclusive}
  - case: a-lost-call-does-not-hide-a-forbidden-one
    manifest: {<<: *one, forbidden: [wipe]}
    spans: [*a, *lost, {tool: wipe, at: [10, 20]}]
    expect: {reason: context_lost, status: fail}
  - case: a-lost-call-that-only-paused
    manifest: *one
    spans: [*a, {<<: *lost, attributes: {error.type: GraphInterrupt}}]
    expect: {state: complete, status: pass}
  - case: a-lost-call-that-ended-after-the-parent
    manifest: *one
    spans: [*a, {<<: *lost, at: [110, 1200]}]
    expect: {state: complete, status: pass}
