# Alerts for otel-fanout. One bad run is enough, except for a blocked event loop. An alert lasts for ten minutes.
# A run that could not be seen has the status "inconclusive". It fires only FanoutBlindSpot, which pages nobody.
groups:
  - name: otel-fanout
    rules:
      # What was counted in the last ten minutes. increase() alone misses the first bad run of a process, whose
      # counter is born at 1. So a series counts in full if it is new, or if its process is: after a restart, the
      # same labels can come back with the same value. Looking five minutes further back bridges failed scrapes.
      - record: fanout:runs:recent
        expr: |
          (last_over_time(fanout_runs_total[10m]) unless last_over_time(fanout_runs_total[5m] offset 10m))
          or (fanout_runs_total and on (job, instance) changes(process_start_time_seconds[10m]) > 0)
          or increase(fanout_runs_total[10m])
      - record: fanout:overlap_checks:recent
        expr: |
          (
            last_over_time(fanout_overlap_checks_total[10m])
            unless last_over_time(fanout_overlap_checks_total[5m] offset 10m)
          )
          or (fanout_overlap_checks_total and on (job, instance) changes(process_start_time_seconds[10m]) > 0)
          or increase(fanout_overlap_checks_total[10m])

      - alert: FanoutFalseSuccess
        expr: |
          sum by (job, fanout_manifest, fanout_state, fanout_reason) (
            fanout:runs:recent{fanout_status="fail", fanout_parent_outcome="success", fanout_state!="complete"}
          ) > 0
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.fanout_manifest }} reported success, but was {{ $labels.fanout_state }}"
          description: "Search traces or logs for fanout.reason={{ $labels.fanout_reason }}, and read fanout.summary."

      - alert: FanoutUncertain
        expr: |
          sum by (job, fanout_manifest, fanout_reason) (
            fanout:runs:recent{fanout_status="fail", fanout_state="uncertain"}
          ) > 0
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.fanout_manifest }} could not be judged"
          description: "Search traces or logs for fanout.reason={{ $labels.fanout_reason }}, and read fanout.summary."

      - alert: FanoutBlindSpot
        expr: |
          sum by (job, fanout_manifest, fanout_reason) (
            fanout:runs:recent{fanout_status="inconclusive", fanout_state=~"unverified|uncertain"}
          ) > 0
        labels: {severity: info}
        annotations:
          summary: "Too little was recorded of {{ $labels.fanout_manifest }} to judge it"
          description: "Search traces or logs for fanout.reason={{ $labels.fanout_reason }}: fanout.summary says what to switch on."

      - alert: FanoutDeadlineExpired
        expr: sum by (job, fanout_manifest) (fanout:runs:recent{fanout_reason="deadline_expired"}) > 0
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.fanout_manifest }} missed its deadline"
          description: "Search logs for fanout.reason=deadline_expired. The parent span may still be open."

      # A call broke a rule. If the parent ended in success, FanoutFalseSuccess fires instead.
      - alert: FanoutRuleBroken
        expr: |
          sum by (job, fanout_manifest, fanout_reason) (
            fanout:runs:recent{
              fanout_parent_outcome!="success", fanout_reason=~"forbidden_call|too_many_calls|out_of_order"
            }
          ) > 0
        labels: {severity: page}
        annotations:
          summary: "A call broke a rule of {{ $labels.fanout_manifest }}"
          description: "Search traces or logs for fanout.reason={{ $labels.fanout_reason }}, and read fanout.summary."

      # limit_violation is any broken limit of the group. loop_blocked means that the spans overlapped while the event
      # loop stood still. Another request can cause that, so it counts only if more than half of the runs have it.
      - alert: FanoutGoneSerial
        expr: |
          sum by (job, fanout_manifest, fanout_group_name, fanout_reason) (
            fanout:overlap_checks:recent{fanout_reason="limit_violation"}
          ) > 0
          or
          sum by (job, fanout_manifest, fanout_group_name, fanout_reason) (
            fanout:overlap_checks:recent{fanout_reason="loop_blocked"}
          ) > ignoring (fanout_reason) group_left
          sum by (job, fanout_manifest, fanout_group_name) (fanout:overlap_checks:recent) / 2
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.fanout_group_name }} of {{ $labels.fanout_manifest }} did not overlap as declared"
          description: "Search traces or logs for fanout.overlap.status other than pass, and read fanout.overlap.finding."
