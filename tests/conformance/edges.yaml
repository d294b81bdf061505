# Corners of the rules. The format is that of cases.yaml. Expected values are model-labelled.

spans:
  - &a {tool: a, at: [10, 100], digest: a, verified: true}
  - &b {tool: b, at: [10, 400], digest: b, verified: true}

cases:
  # The parent
  - case: an-unknown-outcome-is-not-success
    manifest: {required: [a]}
    parent: {outcome: failed}
    spans: [*a]
    expect: {state: incomplete, reason: parent_failed}
  - case: the-deadline-comes-before-a-failed-parent
    manifest: {required: [a]}
    parent: {at: [0, 60001], error: true}
    expect: {state: incomplete, reason: deadline_expired}
  - case: a-parent-that-ends-on-the-deadline-has-not-passed-it
    manifest: {required: [a]}
    parent: {at: [0, 60000]}
    expect: {state: false_complete, reason: required_missing}
  - case: a-covered-parent-that-fails-late-has-failed
    manifest: {required: [a]}
    parent: {at: [0, 70000], error: true}
    spans: [*a]
    expect: {state: incomplete, reason: parent_failed}
  - case: a-branch-may-end-with-its-parent
    manifest: {required: [a]}
    spans: [{<<: *a, at: [0, 1000]}]
    expect: {state: complete}
  - case: waiting-for-a-quorum
    manifest: {required: [a], optional: [b, c], optional_quorum: 2}
    parent: {outcome: suspended}
    spans: [*a, *b]
    expect: {state: waiting, reason: quorum_not_met}

  # Evidence
  - case: a-digest-in-capitals-and-without-its-prefix-is-the-same
    manifest: {required: [a]}
    spans:
      - *a
      - {tool: a, at: [5, 9], attributes: {fanout.evidence.digest: CA978112CA1BBDCAFAC231B39A23DC4DA786EFF8147C4E72B9807785AFEE48BB}}
    expect: {state: complete}
  - case: a-truncated-digest-is-none
    manifest: {required: [a]}
    spans:
      - {tool: a, at: [5, 9], verified: true, attributes: {fanout.evidence.digest: "sha256:ca978112ca1bbdcafac231b39a23dc4da786eff8147c4e72b9807785afee48b"}}
    expect: {state: unverified, reason: missing_digest}
  - case: the-number-one-is-no-check
    manifest: {required: [a]}
    spans: [{<<: *a, verified: 1}]
    expect: {state: unverified, reason: missing_check}
  - case: observed-at-the-freeze-is-fresh
    manifest: {required: [a]}
    spans: [{<<: *a, observed: 0}]
    expect: {state: complete}
  - case: a-source-time-without-an-offset
    manifest: {required: [a]}
    spans: [{<<: *a, attributes: {fanout.evidence.observed_at: "2020-01-01T00:00:00"}}]
    expect: {state: uncertain, reason: clock_untrusted}
  - case: a-source-time-as-text
    manifest: {required: [a], proof: status}
    spans: [{<<: *a, attributes: {fanout.evidence.observed_at: "2020-01-01T00:00:00.123456789+02:00"}}]
    expect: {state: unverified, reason: stale_evidence}
  - case: a-bad-clock-on-an-attempt-that-was-not-chosen
    manifest: {required: [a], optional: [b], authority: last_attempt}
    spans: [*a, {<<: *b, at: [1, 2], observed: 90000}, *b]
    expect: {state: uncertain, reason: clock_untrusted}
  - case: one-duplicate-with-a-failed-check
    manifest: {required: [a]}
    spans: [*a, {<<: *a, at: [200, 300], verified: false}]
    expect: {state: unverified, reason: check_failed}
  - case: a-stale-duplicate-beside-a-fresh-one
    manifest: {required: [a]}
    spans: [*a, {<<: *a, at: [200, 300], observed: -5}]
    expect: {state: complete}
  - case: stale-and-on-time-plus-fresh-and-late-is-neither
    manifest: {required: [a]}
    parent: {at: [0, 70000]}
    spans: [{<<: *a, observed: -5}, {<<: *a, at: [200, 65000]}]
    expect: {state: incomplete, reason: deadline_expired}
  - case: a-duplicate-without-the-digest-disagrees
    manifest: {required: [a], proof: status}
    spans: [*a, {tool: a, at: [200, 300]}]
    expect: {state: uncertain, reason: conflicting_receipts}
  - case: two-failures-agree
    manifest: {required: [a]}
    spans: [{<<: *a, error: true}, {tool: a, at: [200, 300], error: true}]
    expect: {state: incomplete, reason: required_failed}
  - case: proof-on-one-branch
    manifest: {required: [a, {id: b, proof: status}]}
    spans: [*a, {tool: b, at: [10, 20]}]
    expect: {state: complete}
  - case: evidence-rises-through-several-plain-spans
    manifest: {required: [a]}
    spans: [{tool: a, at: [10, 200], spans: [{at: [11, 50], spans: [{at: [12, 60], digest: a, verified: true}]}]}]
    expect: {state: complete}
  - case: evidence-does-not-rise-through-another-tool
    manifest: {required: [a]}
    spans: [{tool: a, at: [10, 200], spans: [{tool: x, late: true, at: [11, 90], spans: [{at: [12, 60], digest: a, verified: true}]}]}]
    expect: {state: unverified, reason: missing_digest}
  - case: evidence-of-a-step-that-failed-does-not-rise
    manifest: {required: [a]}
    spans: [{tool: a, at: [10, 200], spans: [{at: [12, 60], digest: a, verified: true, error: true}]}]
    expect: {state: unverified, reason: missing_digest}
  - case: a-failed-check-rises-past-a-passed-one
    manifest: {required: [a]}
    spans: [{<<: *a, spans: [{at: [12, 60], verified: false}]}]
    expect: {state: unverified, reason: check_failed}
  - case: an-error-further-down-is-not-the-branchs
    manifest: {required: [a]}
    spans: [{<<: *a, spans: [{at: [12, 60], error: true}]}]
    expect: {state: complete}

  # Checks
  - case: a-check-after-the-deadline-counts
    manifest: {required: [a]}
    parent: {at: [0, 70000]}
    spans: [{tool: a, at: [10, 20]}, {check: a, at: [65000, 65001], digest: a, verified: true}]
    expect: {state: complete}
  - case: a-check-after-the-parent-does-not
    manifest: {required: [a]}
    spans: [{tool: a, at: [10, 20]}, {check: a, at: [900, 1100], digest: a, verified: true}]
    expect: {state: unverified, reason: missing_digest}
  - case: a-check-before-the-attempt-started-is-not-its-check
    manifest: {required: [a]}
    spans: [{check: a, at: [1, 2], verified: true}, {tool: a, at: [10, 20], digest: a}]
    expect: {state: unverified, reason: missing_check}
  - case: a-check-goes-by-digest-before-time
    manifest: {required: [a], authority: first_success}
    spans: [{tool: a, at: [10, 20], digest: a}, {tool: a, at: [15, 30], digest: b}, {check: a, at: [40, 41], digest: a, verified: true}]
    expect: {state: complete}
  - case: a-failed-check-of-the-first-try-spares-the-retry
    manifest: {required: [a], authority: last_attempt}
    spans: [{tool: a, at: [1, 3], digest: x}, {check: a, at: [4, 5], verified: false}, *a]
    expect: {state: complete}
  - case: two-checks-that-saw-different-things
    manifest: {required: [a]}
    spans: [{tool: a, at: [1, 3]}, {check: a, at: [4, 5], digest: x, verified: true}, {check: a, at: [6, 7], digest: y, verified: true}]
    expect: {state: unverified, reason: check_failed}
  - case: a-later-pass-does-not-undo-a-failed-check
    manifest: {required: [a]}
    spans: [*a, {check: a, at: [200, 201], digest: a, verified: false}, {check: a, at: [300, 301], digest: a, verified: true}]
    expect: {state: unverified, reason: check_failed}
  - case: a-check-that-crashed-has-not-passed
    manifest: {required: [a]}
    spans: [{tool: a, at: [1, 3], digest: a}, {check: a, at: [4, 5], verified: true, error: true}]
    expect: {state: unverified, reason: missing_check}
  - case: a-tool-that-checks-its-namesake-is-no-attempt
    manifest: {required: [a]}
    spans: [{<<: *a, check: a}]
    expect: {state: false_complete}
  - case: a-check-of-an-unknown-branch
    manifest: {required: [a]}
    spans: [*a, {check: z, at: [4, 5], verified: true}]
    expect: {state: uncertain, reason: unknown_branch}

  # Authority
  - case: first-success-goes-by-end
    manifest: {required: [a], authority: first_success}
    spans: [*a, {tool: a, at: [50, 60], digest: x, verified: false}]
    expect: {state: unverified, reason: check_failed}
  - case: first-success-with-none
    manifest: {required: [a], authority: first_success}
    spans: [{<<: *a, error: true}, {<<: *a, at: [5, 6], error: true}]
    expect: {state: incomplete, reason: required_failed}
  - case: the-named-attempt-never-came
    manifest: {required: [{id: a, authority: {attempt: 2}}]}
    spans: [{<<: *a, attempt: 1}]
    expect: {state: false_complete, reason: required_missing}
  - case: an-attempt-named-by-a-number
    manifest: {required: [{id: a, authority: {attempt: 2}}]}
    spans: [{<<: *a, attempt: 1, error: true}, {<<: *a, attempt: 2}]
    expect: {state: complete}
  - case: an-earlier-attempt-that-still-runs-does-not-matter
    manifest: {required: [a], authority: last_attempt}
    spans: [{tool: a, at: [1, 1500]}, *a]
    expect: {state: complete}
  - case: one-call-of-each-still-runs
    manifest: {required: [a], authority: each}
    spans: [*a, {tool: a, at: [1, 1500]}]
    expect: {state: false_complete, reason: required_missing}
  - case: one-call-of-each-lacks-its-check
    manifest: {required: [a], authority: each}
    spans: [*a, {tool: a, at: [1, 5], digest: x}]
    expect: {state: unverified, reason: missing_check}
  - case: one-call-of-each-is-late
    manifest: {required: [a], authority: each}
    parent: {at: [0, 70000]}
    spans: [*a, {<<: *a, digest: x, at: [1, 65000]}]
    expect: {state: incomplete, reason: deadline_expired}
  - case: one-attempt-delivered-twice-is-one-call
    manifest: {required: [{id: a, authority: each, min_calls: 2}], proof: status}
    spans: [{tool: a, attempt: t, at: [1, 5]}, {tool: a, attempt: t, at: [6, 9]}]
    expect: {state: false_complete}
  - case: calls-without-digests-each-count
    manifest: {required: [{id: a, authority: each, min_calls: 2}], proof: status}
    spans: [{tool: a, at: [1, 5]}, {tool: a, at: [6, 9]}]
    expect: {state: complete}
  - case: a-redelivery-takes-over-from-the-attempt-that-hangs
    manifest: {required: [a], authority: each}
    spans: [{tool: a, attempt: t, at: [1, 1500]}, {<<: *a, attempt: t}]
    expect: {state: complete}

  # Wrappers and inner runs
  - case: a-wrapper-gives-its-evidence-through-a-plain-span
    manifest: {required: [a]}
    spans: [{<<: *a, spans: [{at: [11, 99], spans: [{agent: a, at: [12, 98]}]}]}]
    expect: {state: complete, overlap.group_ms: 86}
  - case: a-wrappers-pass-for-another-result-is-no-check
    manifest: {required: [a]}
    spans: [{<<: *a, spans: [{agent: a, at: [12, 98], digest: x}]}]
    expect: {state: unverified, reason: missing_check}
  - case: a-wrapper-that-still-runs-could-yet-fail
    manifest: {required: [a]}
    spans: [{tool: a, at: [5, 1500], spans: [*a]}]
    expect: {state: false_complete, reason: required_missing}
  - case: a-wrapper-timed-out-and-its-body-runs-on
    manifest: {required: [a]}
    spans: [{tool: a, at: [5, 50], error: true, spans: [{branch: a, at: [6, 1500]}]}]
    expect: {state: incomplete, reason: required_failed}
  - case: a-wrapper-returned-and-its-body-runs-on
    manifest: {required: [a]}
    spans: [{<<: *a, spans: [{branch: a, at: [20, 1500]}]}]
    expect: {state: false_complete, reason: required_missing}
  - case: a-span-that-does-not-contain-the-named-one-is-an-attempt
    manifest: {required: [a]}
    spans: [{tool: a, at: [5, 99]}, {branch: a, at: [10, 100], digest: a, verified: true}]
    expect: {state: uncertain, reason: conflicting_receipts}
  - case: a-tool-below-its-named-span-is-not-its-wrapper-too
    manifest: {required: [a]}
    spans: [{branch: a, at: [10, 100], spans: [*a]}]
    expect: {state: complete}
  - case: a-complete-inner-run-is-no-failed-check
    manifest: {required: [team]}
    spans: [{agent: team, at: [5, 900], digest: t, verified: true, spans: [{at: [6, 800], manifest: {name: inner, required: [a]}, spans: [*a]}]}]
    expect: {state: complete}
  - case: an-inner-run-below-another-tool-still-fails-the-check
    manifest: {required: [team], proof: status}
    spans: [{agent: team, at: [5, 900], spans: [{tool: x, at: [6, 850], spans: [{at: [7, 800], manifest: {name: inner, required: [a]}}]}]}]
    expect: {state: unverified, reason: check_failed}
  - case: an-inner-run-that-has-not-ended-is-not-complete
    manifest: {required: [team], proof: status}
    spans: [{agent: team, at: [5, 900], spans: [{at: [6, 1500], manifest: {name: inner, required: [a]}, spans: [*a]}]}]
    expect: {state: unverified, reason: check_failed}
  - case: an-inner-run-outside-any-attempt-is-its-own-business
    manifest: {required: [a]}
    spans: [*a, {at: [6, 800], manifest: {name: inner, required: [b]}}]
    expect: {state: complete}

  # Matching
  - case: a-tool-selector-does-not-fit-an-agent
    manifest: {required: [{id: x, tool: a}], proof: status}
    spans: [{agent: a, at: [1, 2]}]
    expect: {state: false_complete}
  - case: a-span-selector-and-a-number
    manifest: {required: [{id: x, span: fetch, attributes: {shard: 1}}, {id: y, span: fetch, attributes: {shard: 2, eu: true}}], proof: status}
    spans: [{span: fetch, at: [1, 2], attributes: {shard: "1"}}, {span: fetch, at: [1, 2], attributes: {shard: 2, eu: true}}, {span: fetch, at: [1, 2], error: true, attributes: {shard: 2}}]
    expect: {state: complete}
  - case: a-name-and-a-selector-that-both-fit
    manifest: {required: [a, {id: x, attributes: {k: v}}]}
    spans: [{<<: *a, attributes: {k: v}}]
    expect: {state: uncertain, reason: ambiguous_match}
  - case: another-instrumentations-spelling
    manifest: {required: [a], proof: status}
    spans: [{span: a, at: [1, 2], attributes: {openinference.span.kind: TOOL, tool.name: a}}]
    expect: {state: complete}
  - case: a-plain-span-named-like-a-branch-is-none
    manifest: {required: [a], proof: status}
    spans: [{span: a, at: [1, 2]}]
    expect: {state: false_complete}

  # Pauses
  - case: a-pause-suspends-the-run
    manifest: {required: [a, b]}
    spans: [*a, {tool: b, at: [10, 20], error: true, attributes: {error.type: langgraph.errors.GraphInterrupt}}]
    expect: {state: waiting, reason: required_missing}
  - case: a-pause-that-has-not-ended-suspends-nothing
    manifest: {required: [a]}
    spans: [{tool: a, at: [10, 2000], attributes: {error.type: GraphInterrupt}}]
    expect: {state: false_complete}
  - case: a-pause-that-was-answered
    manifest: {required: [a]}
    spans: [{tool: a, at: [1, 5], error: true, attributes: {error.type: GraphInterrupt}}, *a]
    expect: {state: complete}
  - case: one-paused-call-of-each-is-still-owed
    manifest: {required: [a], authority: each}
    spans: [*a, {tool: a, at: [10, 20], attributes: {error.type: GraphInterrupt}}]
    expect: {state: waiting}

  # The merge
  - case: the-join-need-not-wait-beyond-the-quorum
    manifest: {optional: [a, b], optional_quorum: 1, join: {span: publish}}
    spans: [*a, *b, {span: publish, at: [110, 900]}]
    expect: {state: complete}
  - case: the-join-came-before-the-quorum
    manifest: {optional: [a, b], optional_quorum: 2, join: {span: publish}}
    spans: [*a, *b, {span: publish, at: [110, 900]}]
    expect: {state: false_complete, reason: joined_early}
  - case: the-first-join-counts
    manifest: {required: [a, b], join: {span: publish}}
    spans: [*a, *b, {span: publish, at: [110, 120]}, {span: publish, at: [500, 600]}]
    expect: {state: false_complete, reason: joined_early}
  - case: a-join-that-failed
    manifest: {required: [a], join: {span: publish}}
    spans: [*a, {span: publish, at: [110, 120], error: true}]
    expect: {state: false_complete, reason: join_missing}
  - case: a-join-that-is-a-branch-too
    manifest: {required: [a, writer], join: {agent: writer}, proof: status}
    spans: [*a, {agent: writer, at: [110, 120]}]
    expect: {state: complete}
  - case: merged-lists-add-up
    manifest: {required: [a, b]}
    spans: [*a, *b, {at: [500, 500], merged: [a]}, {at: [600, 600], merged: [b]}]
    expect: {state: complete}
  - case: nothing-was-merged
    manifest: {required: [a]}
    spans: [*a, {at: [500, 500], merged: []}]
    expect: {state: false_complete, reason: result_dropped}
  - case: the-parent-itself-declares-the-merge
    manifest: {required: [a, b]}
    parent: {merged: [a]}
    spans: [*a, *b]
    expect: {state: false_complete, reason: result_dropped}
  - case: one-call-of-each-was-dropped
    manifest: {required: [a], authority: each}
    spans: [*a, {<<: *a, digest: x}, {at: [500, 500], merged: [a]}]
    expect: {state: false_complete, reason: result_dropped}
  - case: a-result-without-a-digest-cannot-be-dropped
    manifest: {required: [a, {id: b, proof: status}]}
    spans: [*a, {tool: b, at: [1, 2]}, {at: [500, 500], merged: [a]}]
    expect: {state: complete}
  - case: the-result-of-a-failure-was-merged
    manifest: {required: [a], optional: [b]}
    spans: [*a, {<<: *b, error: true}, {at: [500, 500], merged: [a, b]}]
    expect: {state: uncertain, reason: unknown_result}
  - case: the-merged-optional-result-is-the-unproven-one
    manifest: {optional: [a, b], optional_quorum: 1}
    spans: [*a, {<<: *b, verified: false}, {at: [500, 500], merged: [a]}]
    expect: {state: complete}

  # Overlap
  - case: a-missing-member-fails
    manifest: {required: [a], optional: [b], overlap: [{name: all, max_peak: 5}]}
    spans: [*a]
    expect: {state: complete, overlap.status: fail}
  - case: a-failed-member-fails
    manifest: {required: [a], optional: [b], overlap: [{name: all, min_peak: 2}]}
    spans: [*a, {<<: *b, error: true}]
    expect: {state: complete, overlap.status: fail, overlap.peak: 2}
  - case: fail-is-worse-than-inconclusive
    manifest: {required: [a], optional: [b], overlap: [{name: x, members: [b], min_peak: 1}, {name: y, members: [a], max_group_ms: 89.999999}]}
    spans: [*a, {<<: *b, at: [1, 1500]}]
    expect: {overlap.status: fail}
  - case: a-tenth-of-a-millisecond-is-exact
    manifest: {required: [a, b], overlap: [{name: all, max_launch_skew_ms: 0.1, min_overlap_ms: 89.9}]}
    spans: [*a, {<<: *b, at: [10.1, 400]}]
    expect: {overlap.status: pass}
  - case: what-an-inner-parent-merged-is-not-the-outer-runs
    manifest: {required: [a]}
    spans: [*a, {at: [5, 900], merged: [b], manifest: {name: inner, required: [b]}, spans: [*b]}]
    expect: {state: complete}

  # Boundaries, and what wrappers, checks and pauses pass on
  - case: a-running-attempt-that-started-with-the-last-one
    manifest: {required: [a], authority: last_attempt}
    spans: [*a, {tool: a, at: [10, 1500]}]
    expect: {state: false_complete}
  - case: a-failed-call-of-each-comes-before-one-that-runs
    manifest: {required: [a], authority: each}
    spans: [{<<: *a, error: true}, {tool: a, at: [10, 1500]}]
    expect: {state: incomplete, reason: required_failed}
  - case: a-redelivery-that-still-runs-is-owed
    manifest: {required: [a], authority: each}
    spans: [{<<: *a, attempt: t}, {tool: a, attempt: t, at: [10, 1500]}]
    expect: {state: false_complete}
  - case: a-failure-and-a-success-without-a-digest-disagree
    manifest: {required: [a], proof: status}
    spans: [{tool: a, at: [1, 2]}, {tool: a, at: [3, 4], error: true}]
    expect: {state: uncertain, reason: conflicting_receipts}
  - case: a-later-call-of-each-answers-a-pause
    manifest: {required: [a], authority: each}
    spans: [&pause {tool: a, at: [1, 10], attributes: {error.type: GraphInterrupt}}, *a]
    expect: {state: complete}
  - case: a-call-that-began-during-the-pause-does-not
    manifest: {required: [a], authority: each}
    parent: {outcome: suspended}
    spans: [{<<: *pause, at: [1, 11]}, *a]
    expect: {state: waiting}
  - case: one-later-call-answers-only-one-pause
    manifest: {required: [a], authority: each}
    spans: [*pause, *pause, *a]
    expect: {state: waiting}
  - case: a-pause-of-no-length-does-not-answer-itself
    manifest: {required: [a], authority: each}
    parent: {outcome: suspended}
    spans: [*a, {<<: *pause, at: [500, 500]}]
    expect: {state: waiting}
  - case: one-pause-of-two-is-unanswered
    manifest: {required: [a], optional: [b]}
    spans: [*pause, *a, {<<: *pause, tool: b}]
    expect: {state: ready_to_finalize, overlap.peak: 1}
  - case: the-parent-itself-pauses
    manifest: {required: [a]}
    parent: {attributes: {error.type: GraphInterrupt}}
    expect: {state: waiting}
  - case: a-wrapper-pauses-after-its-attempt
    manifest: {required: [a]}
    spans: [{<<: *pause, at: [1, 200], spans: [*a]}]
    expect: {state: waiting}
  - case: a-pause-that-fails-its-wrapper-is-still-a-pause
    manifest: {required: [a]}
    spans: [{agent: a, at: [0, 20], error: true, spans: [*pause]}]
    expect: {state: waiting}
  - case: an-agent-whose-tool-waits-is-not-done
    manifest: {required: [team], proof: status}
    spans: [{agent: team, at: [0, 900], spans: [{at: [0, 800], spans: [*pause]}]}]
    expect: {state: waiting}
  - case: an-agent-whose-tool-got-its-approval-is
    manifest: {required: [team], proof: status}
    spans: [{agent: team, at: [0, 900], spans: [*pause, *a]}]
    expect: {state: complete}
  - case: an-agent-that-failed-over-a-pause-has-failed
    manifest: {required: [team], proof: status}
    spans: [{agent: team, at: [0, 900], error: true, spans: [*pause]}]
    expect: {state: incomplete, reason: required_failed}
  - case: a-failed-attempt-in-a-wrapper-that-carried-on
    manifest: {required: [a], proof: status}
    spans: [{agent: a, at: [5, 200], spans: [{<<: *a, error: true}]}]
    expect: {state: incomplete, reason: required_failed}
  - case: a-wrapper-checks-the-same-result
    manifest: {required: [a]}
    spans: [{<<: *a, spans: [{agent: a, at: [11, 99], digest: a}]}]
    expect: {state: complete}
  - case: a-wrapper-says-that-the-result-is-stale
    manifest: {required: [a]}
    spans: [{agent: a, at: [5, 200], observed: -1, spans: [*a]}]
    expect: {state: unverified, reason: stale_evidence}
  - case: an-attempt-id-on-the-wrapper-or-within-it
    manifest: {required: [{id: a, authority: {attempt: x}}, {id: b, authority: {attempt: y}}]}
    spans: [{agent: a, attempt: x, at: [5, 200], spans: [*a]}, {agent: b, attempt: z, at: [5, 500], spans: [{<<: *b, attempt: y}]}]
    expect: {state: complete}
  - case: a-named-span-with-a-wrapper-above-takes-none-beside
    manifest: {required: [a], authority: first_success}
    spans: [{tool: a, at: [1, 900], spans: [{branch: a, at: [10, 100], digest: a, verified: true}]}, {tool: a, at: [9, 101], error: true}]
    expect: {state: complete}
  - case: a-wrapper-that-starts-with-its-attempt-through-a-plain-span
    manifest: {required: [a]}
    spans: [{agent: a, at: [10, 200], spans: [{at: [10, 150], spans: [*a]}]}]
    expect: {state: complete}
  - case: a-digest-and-its-check-rise-from-different-spans
    manifest: {required: [a]}
    spans: [{tool: a, at: [10, 200], spans: [{at: [11, 20], digest: a}, {at: [21, 30], verified: true}]}]
    expect: {state: complete}
  - case: the-last-evidence-to-rise-is-the-result
    manifest: {required: [a]}
    spans: [{tool: a, at: [10, 200], spans: [{at: [11, 20], digest: x, verified: true}, {at: [21, 30], digest: a}]}]
    expect: {state: unverified, reason: missing_check}
  - case: a-failed-check-rises-from-a-step-that-failed
    manifest: {required: [a]}
    spans: [{<<: *a, spans: [{at: [12, 60], verified: false, error: true}]}]
    expect: {state: unverified, reason: check_failed}
  - case: evidence-does-not-rise-through-an-agent-or-a-check
    manifest: {required: [a], optional: [b]}
    spans:
      - tool: a
        at: [10, 200]
        spans:
          - {agent: x, at: [11, 90], spans: [&proof {at: [12, 60], digest: a, verified: true}]}
          - {check: b, at: [11, 90], digest: a, verified: true, spans: [*proof]}
    expect: {state: unverified, reason: missing_digest}
  - case: a-check-passes-over-failures-and-running-attempts
    manifest: {required: [a], authority: first_success}
    spans: [{tool: a, at: [1, 5], digest: a}, {tool: a, at: [6, 7], error: true}, {tool: a, at: [8, 1500]}, {check: a, at: [20, 21], verified: true}]
    expect: {state: complete}
  - case: a-check-makes-no-failure-go-away
    manifest: {required: [a]}
    spans: [*a, {tool: a, at: [6, 7], error: true}, {check: a, at: [200, 201], verified: true}]
    expect: {state: uncertain, reason: conflicting_receipts}
  - case: a-check-makes-no-running-attempt-go-away
    manifest: {required: [a], authority: each}
    spans: [*a, {tool: a, at: [6, 1500]}, {check: a, at: [200, 201], verified: true}]
    expect: {state: false_complete}
  - case: a-check-that-failed-and-then-crashed-has-failed
    manifest: {required: [a]}
    spans: [*a, {check: a, at: [200, 201], verified: false, error: true}]
    expect: {state: unverified, reason: check_failed}
  - case: a-check-without-a-result-leaves-a-pass
    manifest: {required: [a]}
    spans: [*a, {check: a, at: [200, 201], digest: a}]
    expect: {state: complete}
  - case: a-supplied-digest-draws-later-checks
    manifest: {required: [a], authority: each}
    spans: [{tool: a, at: [1, 2]}, {check: a, at: [3, 4], digest: x}, *a, {check: a, at: [200, 201], digest: x, verified: true}]
    expect: {state: complete}
  - case: two-like-checks-go-to-two-calls
    manifest: {required: [a], authority: each}
    spans: [{tool: a, at: [1, 2], digest: x}, {check: a, at: [3, 4], verified: true}, {tool: a, at: [5, 6], digest: y}, {check: a, at: [7, 8], verified: true}]
    expect: {state: complete}
  - case: a-tool-may-be-one-branch-and-check-another
    manifest: {required: [a, b, c], proof: status}
    spans: [{tool: a, at: [1, 2]}, {<<: *b, check: a, digest: x}, {branch: c, check: c, at: [1, 2]}]
    expect: {state: complete}
  - case: a-join-that-still-runs-has-not-succeeded
    manifest: {required: [a], join: {span: publish}}
    spans: [*a, {span: publish, at: [110, 1500]}]
    expect: {state: false_complete, reason: join_missing}
  - case: the-join-started-with-a-retry
    manifest: {required: [a], authority: last_attempt, join: {span: publish}}
    spans: [*a, {<<: *a, at: [200, 300]}, {span: publish, at: [200, 900]}]
    expect: {state: false_complete, reason: joined_early}
  - case: a-hedge-that-still-runs-does-not-make-the-join-early
    manifest: {required: [a], authority: first_success, join: {span: publish}}
    spans: [*a, {tool: a, at: [5, 1500]}, {span: publish, at: [200, 900]}]
    expect: {state: complete}
  - case: the-quorum-was-met-by-another-branch-when-the-join-started
    manifest: {optional: [a, b], optional_quorum: 1, authority: last_attempt, join: {span: publish}}
    spans: [*a, {tool: a, at: [300, 310], error: true}, *b, {span: publish, at: [200, 900]}]
    expect: {state: complete}
  - case: one-merged-call-of-an-optional-each-is-unproven
    manifest: {required: [a], optional: [{id: b, authority: each}]}
    spans: [*a, {<<: *b, verified: false}, {<<: *b, digest: x}, {at: [500, 500], merged: [a, b]}]
    expect: {state: unverified, reason: check_failed}
  - case: the-result-of-an-attempt-that-still-runs-is-unknown
    manifest: {required: [a], optional: [b]}
    spans: [*a, {<<: *b, at: [10, 1500]}, {at: [500, 500], merged: [a, b]}]
    expect: {state: uncertain, reason: unknown_result}
  - case: a-branch-that-ends-with-its-parent-beside-one-that-outlives-it
    manifest: {required: [a], optional: [b]}
    spans: [{<<: *a, at: [1000, 1000]}, {<<: *b, at: [10, 1500]}]
    expect: {state: complete}
  - case: a-cancelled-error-that-outlives-the-parent-is-no-failure-yet
    manifest: {required: [a]}
    spans: [{tool: a, at: [5, 1500], error: true, spans: [*a]}]
    expect: {state: false_complete}
  - case: a-selector-on-a-boolean-and-a-whole-float
    manifest: {required: [{id: x, attributes: {eu: true, shard: 2}}], proof: status}
    spans: [{at: [1, 2], attributes: {eu: "true", shard: 2.0}}]
    expect: {state: complete}
  - case: a-branch-id-that-is-a-number
    manifest: {required: ["7"], proof: status}
    spans: [{branch: 7, at: [1, 2]}]
    expect: {state: complete}
  - case: a-manifest-attribute-that-is-a-number
    manifest: {required: [a]}
    parent: {attributes: {fanout.manifest: 7}}
    expect: {state: uncertain, reason: manifest_invalid}
  - case: no-span-below-a-named-one-is-its-wrapper
    manifest: {required: [a], overlap: [{name: all, max_peak: 1}]}
    spans: [{branch: a, at: [10, 10], spans: [{<<: *a, spans: [*a]}]}]
    expect: {state: complete, overlap.status: pass}
  - case: a-failed-parent-is-no-call-that-lost-its-context
    manifest: {required: [a], proof: status}
    parent: {agent: a, error: true}
    expect: {state: incomplete, reason: parent_failed}
  - case: a-call-outside-the-plan-counts-towards-max-peak
    manifest: {proof: status, required: [{id: a, key: args.n, items: [1]}], overlap: [{name: g, max_peak: 1}]}
    spans: [{tool: a, at: [10, 90], args: {n: 1}}, {tool: a, at: [10, 90], args: {n: 2}}]
    expect: {state: complete, overlap.status: fail}
  - case: a-sub-agent-gave-an-error-as-its-result
    manifest: {proof: status, required: [a]}
    spans: [{agent: a, at: [10, 90], result: {success: false}}]
    expect: {state: unverified, reason: error_result}
  - case: a-selected-span-gave-an-error-as-its-result
    manifest: {proof: status, required: [{id: a, span: load}]}
    spans: [{span: load, at: [10, 90], result: {status: error}}]
    expect: {state: unverified, reason: error_result}
