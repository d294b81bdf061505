# Worked cases of the rules. player.py runs them. Expected values are model-labelled.
#
# manifest  gets name "case" and deadline 60s unless it has its own; a string is attached as it is
# parent    overrides the parent span, which by default is {at: [0, 1000]} and ends in success
# a span    at: [start, end] in ms; tool | agent | branch | check | span: what it is; spans: its children
#           digest: any word, hashed; verified; observed (ms); attempt; outcome; error: true sets ERROR
#           merged: words, hashed; attributes: raw ones; late: true sets every attribute only just before the span's end
#           args, result: a tool's, as recorded; call: its call id; chat: a model span, {call id: tool} for what it asks
#           finish: that span's finish reason; linked: true links it to the span above, in a trace of its own; refused
#           a call in `chat` may be [tool, arguments]; says: its text; prompt, replies {call id: result}: its input
#           lost: true starts it without any trace context
# expect    attributes of the fanout.completion event, without their "fanout." prefix

spans:
  - &docs {tool: docs, at: [10, 200], digest: docs, verified: true}
  - &code {tool: code, at: [20, 300], digest: code, verified: true}
  - &news {tool: news, at: [30, 250], digest: news, verified: true}
  - &forum {tool: forum, at: [40, 260], digest: forum, verified: true}

cases:
  # The seven states
  - case: research-42
    manifest: {required: [docs, code], optional: [news, forum], optional_quorum: 1}
    spans: [*docs, *code, *news]
    expect: {state: complete, reason: covered}
  - case: merge-17
    manifest: {required: [docs, code]}
    parent: {outcome: suspended}
    spans: [*docs, *code]
    expect: {state: ready_to_finalize, reason: covered}
  - case: approval-09
    manifest: {required: [docs, approval]}
    parent: {outcome: suspended}
    spans: [*docs]
    expect: {state: waiting, reason: required_missing}
  - case: early-parent-08
    manifest: {required: [docs, approval]}
    spans: [*docs]
    expect: {state: false_complete, reason: required_missing}
  - case: unchecked-24
    manifest: {required: [docs, destination]}
    spans: [*docs, {tool: destination, at: [10, 90], digest: a, verified: false}]
    expect: {state: unverified, reason: check_failed}
  - case: conflict-15
    manifest: {required: [docs, code]}
    spans: [*docs, *code, {tool: docs, at: [210, 400], digest: other, verified: true}]
    expect: {state: uncertain, reason: conflicting_receipts}
  - case: deadline-passed-while-open
    manifest: {required: [docs, approval]}
    parent: {at: [0, 61000], outcome: suspended}
    spans: [*docs]
    expect: {state: incomplete, reason: deadline_expired}

  # Coverage is by identity
  - case: optional-successes-never-replace-a-required-branch
    manifest: {required: [review], optional: [news, forum], optional_quorum: 1}
    spans: [*news, *forum]
    expect: {state: false_complete, reason: required_missing}
  - case: one-optional-branch-twice-is-not-a-quorum-of-two
    manifest: {optional: [news, forum, blog], optional_quorum: 2}
    spans: [*news, *news]
    expect: {state: false_complete, reason: quorum_not_met}
  - case: two-of-three-with-the-third-failing
    manifest: {optional: [news, forum, blog], optional_quorum: 2}
    spans: [*news, *forum, {tool: blog, at: [10, 20], error: true}]
    expect: {state: complete}
  - case: an-unproven-optional-success-does-not-count
    manifest: {required: [docs], optional: [news], optional_quorum: 1}
    spans: [*docs, {tool: news, at: [10, 20]}]
    expect: {state: false_complete, reason: quorum_not_met}
  - case: identical-duplicates-count-once
    manifest: {required: [docs]}
    spans: [*docs, {tool: docs, at: [300, 400], digest: docs, verified: true}]
    expect: {state: complete}
  - case: a-branch-that-outlives-its-parent
    manifest: {required: [docs, code]}
    spans: [*docs, {tool: code, at: [20, 1500], digest: code, verified: true}]
    expect: {state: false_complete, reason: required_missing}
  - case: no-children-at-all
    manifest: {required: [docs]}
    expect: {state: false_complete, reason: required_missing}

  # Order of the rules
  - case: a-required-failure-comes-before-false-complete
    manifest: {required: [docs, code, review]}
    spans: [*docs, {tool: code, at: [10, 20], error: true}]
    expect: {state: incomplete, reason: required_failed}
  - case: error-type-is-a-failure-without-error-status
    manifest: {required: [docs]}
    spans: [{<<: *docs, attributes: {error.type: TimeoutError}}]
    expect: {state: incomplete, reason: required_failed}
  - case: an-optional-conflict-comes-before-a-required-failure
    manifest: {required: [docs], optional: [news]}
    spans: [{<<: *docs, error: true}, *news, {<<: *news, digest: other}]
    expect: {state: uncertain, reason: conflicting_receipts}
  - case: unverified-comes-before-missing
    manifest: {required: [docs, code]}
    spans: [{tool: docs, at: [10, 20], verified: true}]
    expect: {state: unverified, reason: missing_digest}
  - case: a-failed-parent-claims-nothing
    manifest: {required: [docs, code]}
    parent: {error: true}
    spans: [*docs]
    expect: {state: incomplete, reason: parent_failed}
  - case: a-failed-parent-is-not-complete-even-when-covered
    manifest: {required: [docs]}
    parent: {outcome: failure}
    spans: [*docs]
    expect: {state: incomplete, reason: parent_failed}

  # Evidence
  - case: digest-without-check
    manifest: {required: [docs]}
    spans: [{tool: docs, at: [10, 20], digest: a}]
    expect: {state: unverified, reason: missing_check}
  - case: the-string-false-is-false
    manifest: {required: [docs]}
    spans: [{<<: *docs, verified: "False"}]
    expect: {state: unverified, reason: check_failed}
  - case: a-word-is-not-a-digest
    manifest: {required: [docs]}
    spans: [{tool: docs, at: [10, 20], verified: true, attributes: {fanout.evidence.digest: done}}]
    expect: {state: unverified, reason: missing_digest}
  - case: cached-before-the-freeze
    manifest: {required: [docs]}
    spans: [{<<: *docs, observed: -1}]
    expect: {state: unverified, reason: stale_evidence}
  - case: observed-in-the-future
    manifest: {required: [docs]}
    spans: [{<<: *docs, observed: 5201}]
    expect: {state: uncertain, reason: clock_untrusted}
  - case: observed-within-the-skew
    manifest: {required: [docs]}
    spans: [{<<: *docs, observed: 5200}]
    expect: {state: complete}
  - case: proof-by-status
    manifest: {required: [docs], proof: status}
    spans: [{tool: docs, at: [10, 20]}]
    expect: {state: complete}
  - case: proof-by-status-does-not-waive-a-failed-check
    manifest: {required: [docs], proof: status}
    spans: [{tool: docs, at: [10, 20], verified: false}]
    expect: {state: unverified, reason: check_failed}
  - case: a-separate-check-supplies-the-digest
    manifest: {required: [upload]}
    spans: [{tool: upload, at: [10, 20]}, {check: upload, at: [30, 40], digest: a, verified: true}]
    expect: {state: complete}
  - case: the-check-read-something-else
    manifest: {required: [upload]}
    spans: [{tool: upload, at: [10, 20], digest: a}, {check: upload, at: [30, 40], digest: b, verified: true}]
    expect: {state: unverified, reason: check_failed}
  - case: a-check-alone-is-no-receipt
    manifest: {required: [upload]}
    spans: [{check: upload, at: [30, 40], digest: a, verified: true}]
    expect: {state: false_complete, reason: required_missing}
  - case: a-check-that-fails-while-the-attempt-runs
    manifest: {required: [docs]}
    spans: [{<<: *docs, spans: [{check: docs, at: [100, 100], verified: false}]}]
    expect: {state: unverified, reason: check_failed}
  - case: evidence-under-a-decorator-span
    manifest: {required: [docs]}
    spans: [{tool: docs, at: [10, 200], spans: [{span: fetch, at: [20, 190], digest: a, verified: true}]}]
    expect: {state: complete}
  - case: an-inner-tool-does-not-vouch-for-its-agent
    manifest: {required: [helper]}
    spans: [{agent: helper, at: [5, 900], spans: [*docs]}]
    expect: {state: unverified, reason: missing_digest}

  # Deadline
  - case: on-the-deadline-counts-and-the-parent-may-end-later
    manifest: {required: [docs]}
    parent: {at: [0, 70000]}
    spans: [{<<: *docs, at: [10, 60000]}]
    expect: {state: complete}
  - case: after-the-deadline-does-not
    manifest: {required: [docs]}
    parent: {at: [0, 70000]}
    spans: [{<<: *docs, at: [10, 60000.000001]}]
    expect: {state: incomplete, reason: deadline_expired}

  # Authority
  - case: a-retry-needs-a-rule
    manifest: {required: [docs]}
    spans: [{tool: docs, at: [1, 5], error: true}, *docs]
    expect: {state: uncertain, reason: conflicting_receipts}
  - case: a-retry-under-last-attempt
    manifest: {required: [{id: docs, authority: last_attempt}]}
    spans: [{tool: docs, at: [1, 5], error: true}, *docs]
    expect: {state: complete}
  - case: last-attempt-goes-by-start-not-arrival
    manifest: {required: [docs], authority: last_attempt}
    spans: [*docs, {tool: docs, at: [50, 60], error: true}]
    expect: {state: incomplete, reason: required_failed}
  - case: a-hedged-call-under-first-success
    manifest: {required: [docs], authority: first_success}
    spans: [*docs, {tool: docs, at: [5, 400], digest: other}]
    expect: {state: complete}
  - case: a-named-attempt
    manifest: {required: [{id: docs, authority: {attempt: second}}]}
    spans: [{<<: *docs, attempt: first, digest: other, verified: false}, {<<: *docs, attempt: second}]
    expect: {state: complete}
  - case: the-last-attempt-still-runs
    manifest: {required: [docs], authority: last_attempt}
    spans: [*docs, {tool: docs, at: [300, 1500]}]
    expect: {state: false_complete, reason: required_missing}
  - case: tied-attempts-must-agree
    manifest: {required: [docs], authority: last_attempt}
    spans: [*docs, {<<: *docs, digest: other}]
    expect: {state: uncertain, reason: conflicting_receipts}
  - case: each-call-of-one-tool
    manifest: {required: [{id: docs, authority: each, min_calls: 2}], overlap: [{name: all, min_peak: 3}]}
    spans: [*docs, {<<: *docs, digest: b}, {<<: *docs, digest: c}]
    expect: {state: complete, overlap.status: pass}
  - case: each-call-must-succeed
    manifest: {required: [{id: docs, authority: each}]}
    spans: [*docs, {tool: docs, at: [10, 20], error: true}]
    expect: {state: incomplete, reason: required_failed}
  - case: the-same-result-twice-is-one-call
    manifest: {required: [{id: docs, authority: each, min_calls: 2}]}
    spans: [*docs, *docs]
    expect: {state: false_complete, reason: required_missing}

  # Matching
  - case: at-any-depth-with-attributes-set-late
    manifest: {required: [docs, reviewer]}
    spans:
      - span: turn
        at: [5, 900]
        spans: [{<<: *docs, late: true}, {agent: reviewer, at: [10, 800], digest: r, verified: true, late: true}]
    expect: {state: complete}
  - case: an-agent-name-on-a-chat-span-is-not-the-agent
    manifest: {required: [reviewer], proof: status}
    spans: [{at: [10, 20], attributes: {gen_ai.operation.name: chat, gen_ai.agent.name: reviewer}}]
    expect: {state: false_complete}
  - case: one-tool-three-identities
    manifest:
      required:
        - {id: eu, tool: crawl, attributes: {region: eu}}
        - {id: us, tool: crawl, attributes: {region: us}}
        - asia
    spans:
      - {tool: crawl, at: [10, 20], digest: a, verified: true, attributes: {region: eu}}
      - {tool: crawl, at: [10, 20], digest: b, verified: true, attributes: {region: us}}
      - {tool: crawl, branch: asia, at: [10, 20], digest: c, verified: true, attributes: {region: us}}
    expect: {state: complete}
  - case: one-span-cannot-cover-two-branches
    manifest: {required: [{id: a, tool: docs}, {id: b, tool: docs}]}
    spans: [*docs]
    expect: {state: uncertain, reason: ambiguous_match}
  - case: other-tools-are-ignored
    manifest: {required: [docs]}
    spans: [*docs, {tool: calculator, at: [10, 20], error: true}]
    expect: {state: complete}
  - case: an-id-outside-the-manifest-is-not
    manifest: {required: [docs]}
    spans: [*docs, {branch: extra, at: [10, 20]}]
    expect: {state: uncertain, reason: unknown_branch}
  - case: doubly-instrumented-is-one-attempt
    manifest: {required: [docs], overlap: [{name: all, max_peak: 1}]}
    spans: [{tool: docs, at: [5, 210], spans: [*docs]}]
    expect: {state: complete, overlap.status: pass, overlap.group_ms: 190}
  - case: a-wrapper-beside-its-explicit-span
    manifest: {required: [docs]}
    spans: [{tool: docs, at: [5, 210]}, {branch: docs, at: [10, 200], digest: a, verified: true}]
    expect: {state: complete}
  - case: a-failed-wrapper-fails-the-attempt
    manifest: {required: [docs]}
    spans: [{tool: docs, at: [5, 210], error: true, spans: [*docs]}]
    expect: {state: incomplete, reason: required_failed}
  - case: a-wrapper-whose-check-failed
    manifest: {required: [docs]}
    spans: [{tool: docs, at: [5, 210], verified: false, spans: [*docs]}]
    expect: {state: unverified, reason: check_failed}
  - case: a-cancelled-hedge-is-not-the-winners-wrapper
    manifest: {required: [docs], authority: first_success}
    spans:
      - {tool: docs, at: [5, 400], error: true}
      - {tool: docs, at: [9, 201]}
      - {branch: docs, at: [10, 200], digest: a, verified: true}
    expect: {state: complete}
  - case: an-inner-run-keeps-its-own-branches
    manifest: {required: [docs]}
    spans: [{at: [5, 900], manifest: {name: inner, required: [docs]}, spans: [*docs]}]
    expect: {state: false_complete}
  - case: an-inner-false-complete-fails-the-outer-check
    manifest: {required: [team]}
    spans:
      - {agent: team, at: [5, 900], digest: t, verified: true, manifest: {name: inner, required: [docs, code]}, spans: [*docs]}
    expect: {state: unverified, reason: check_failed}

  # Manifests that can't be trusted
  - case: truncated
    manifest: '{"name": "case", "deadline": "60s", "required": ["do'
    spans: [*docs]
    expect: {state: uncertain, reason: manifest_invalid}
  - case: unknown-name
    manifest: nowhere
    spans: [*docs]
    expect: {state: uncertain, reason: manifest_invalid}
  - case: repeated-key
    manifest: '{"name": "case", "deadline": "60s", "required": ["docs", "review"], "required": ["docs"]}'
    spans: [*docs]
    expect: {state: uncertain, reason: manifest_invalid}
  - case: misspelt-key
    manifest: {required: [docs], optional: [news], optional_quorom: 1}
    spans: [*docs]
    expect: {state: uncertain, reason: manifest_invalid}
  - case: owes-nothing
    manifest: {optional: [news]}
    expect: {state: uncertain, reason: manifest_invalid}
  - case: attached-after-the-work
    live_only: true
    manifest: {required: [docs]}
    parent: {late: true}
    spans: [*docs]
    expect: {state: uncertain, reason: manifest_late}

  # Overlap
  - case: one-after-another
    manifest: {required: [a, b, c], proof: status, overlap: [{name: all, min_peak: 3}]}
    spans: [{tool: a, at: [0, 50]}, {tool: b, at: [50, 100]}, {tool: c, at: [100, 150]}]
    expect: {state: complete, overlap.status: fail, overlap.peak: 1, overlap.duration_ms: 0, overlap.launch_skew_ms: 100, overlap.group_ms: 150}
  - case: every-bound-is-inclusive
    manifest:
      required: [a, b, c]
      proof: status
      overlap:
        - {name: all, min_peak: 3, max_peak: 3, min_overlap_ms: 40, min_overlap_ratio: 0.8, max_launch_skew_ms: 10, max_group_ms: 70}
    spans: [{tool: a, at: [0, 50]}, {tool: b, at: [10, 60]}, {tool: c, at: [5, 70]}]
    expect: {overlap.status: pass, overlap.peak: 3, overlap.duration_ms: 40, overlap.ratio: 0.8}
  - case: one-nanosecond-short
    manifest: {required: [a, b], proof: status, overlap: [{name: all, min_overlap_ratio: 0.8}]}
    spans: [{tool: a, at: [0, 50]}, {tool: b, at: [10.000001, 70]}]
    expect: {overlap.status: fail}
  - case: a-cap-of-two
    manifest: {required: [a, b, c], proof: status, overlap: [{name: all, min_peak: 2, max_peak: 2}]}
    spans: [{tool: a, at: [0, 50]}, {tool: b, at: [0, 60]}, {tool: c, at: [50, 100]}]
    expect: {overlap.status: pass, overlap.peak: 2, overlap.ratio: 0}
  - case: an-instant-is-not-in-progress
    manifest: {required: [a, b], proof: status, overlap: [{name: all, min_peak: 2}]}
    spans: [{tool: a, at: [0, 50]}, {tool: b, at: [20, 20]}]
    expect: {overlap.status: fail, overlap.peak: 1, overlap.ratio: 0}
  - case: a-repeated-member-cannot-pass
    manifest: {required: [a, b], proof: status, overlap: [{name: all, min_peak: 2}]}
    spans: [{tool: a, at: [0, 50]}, {tool: a, at: [1, 51]}, {tool: b, at: [10, 60]}]
    expect: {state: complete, overlap.status: fail}
  - case: a-member-still-running
    manifest: {required: [a], optional: [b], proof: status, overlap: [{name: all, min_peak: 1}]}
    spans: [{tool: a, at: [0, 50]}, {tool: b, at: [10, 2000]}]
    expect: {state: complete, overlap.status: inconclusive}
