# promtool test rules alerts.test.yaml
# One sample a minute; _ is no sample.
rule_files: [alerts.yaml]
evaluation_interval: 1m

tests:
  - name: the first bad run of a new process fires at once, and resolves
    interval: 1m
    input_series:
      - series: fanout_runs_total{job="app", instance="a", fanout_manifest="release", fanout_state="false_complete", fanout_status="fail", fanout_reason="required_missing", fanout_parent_outcome="success"}
        values: _x20 1x30
    alert_rule_test:
      - alertname: FanoutFalseSuccess
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: app, severity: page, fanout_manifest: release, fanout_state: false_complete, fanout_reason: required_missing}
            exp_annotations:
              summary: release reported success, but was false_complete
              description: Search traces or logs for fanout.reason=required_missing, and read fanout.summary.
    promql_expr_test:
      - expr: count by (alertname) (ALERTS)
        eval_time: 19m
        exp_samples: []
      - expr: count by (alertname) (ALERTS)
        eval_time: 29m
        exp_samples:
          - {labels: '{alertname="FanoutFalseSuccess"}', value: 1}
      - expr: count by (alertname) (ALERTS)
        eval_time: 31m
        exp_samples: []

  - name: a later bad run fires again
    interval: 1m
    input_series:
      - series: fanout_runs_total{job="app", instance="a", fanout_manifest="release", fanout_state="false_complete", fanout_status="fail", fanout_reason="required_missing", fanout_parent_outcome="success"}
        values: 1x29 2x20
    promql_expr_test:
      - expr: count by (alertname) (ALERTS)
        eval_time: 29m
        exp_samples: []
      - expr: count by (alertname) (ALERTS)
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="FanoutFalseSuccess"}', value: 1}
      - expr: count by (alertname) (ALERTS)
        eval_time: 41m
        exp_samples: []

  - name: a restarted process fires, though its counter comes back with the same value
    interval: 1m
    input_series:
      - series: fanout_runs_total{job="app", instance="a", fanout_manifest="release", fanout_state="false_complete", fanout_status="fail", fanout_reason="required_missing", fanout_parent_outcome="success"}
        values: 1x29 stale 1x20
      - series: fanout_overlap_checks_total{job="app", instance="a", fanout_manifest="research", fanout_group_name="lookups", fanout_overlap_status="fail", fanout_reason="limit_violation"}
        values: 1x29 stale 1x20
      - series: process_start_time_seconds{job="app", instance="a"}
        values: 0x29 1800x21
    promql_expr_test:
      - expr: count by (alertname) (ALERTS)
        eval_time: 29m
        exp_samples: []
      - expr: count by (alertname) (ALERTS)
        eval_time: 31m
        exp_samples:
          - {labels: '{alertname="FanoutFalseSuccess"}', value: 1}
          - {labels: '{alertname="FanoutGoneSerial"}', value: 1}
      - expr: count by (alertname) (ALERTS)
        eval_time: 42m
        exp_samples: []

  - name: a process that was scraped only once keeps its alert
    interval: 1m
    input_series:
      - series: fanout_runs_total{job="app", instance="a", fanout_manifest="release", fanout_state="false_complete", fanout_status="fail", fanout_reason="required_missing", fanout_parent_outcome="success"}
        values: _x20 1 stale
    promql_expr_test:
      - expr: count by (alertname) (ALERTS)
        eval_time: 28m
        exp_samples:
          - {labels: '{alertname="FanoutFalseSuccess"}', value: 1}

  - name: failed scrapes do not bring an old bad run back
    interval: 1m
    input_series:
      - series: fanout_runs_total{job="app", instance="a", fanout_manifest="release", fanout_state="false_complete", fanout_status="fail", fanout_reason="required_missing", fanout_parent_outcome="success"}
        values: 1x29 stale _ 1x20
      - series: process_start_time_seconds{job="app", instance="a"}
        values: 0x29 stale _ 0x20
    promql_expr_test:
      - expr: count by (alertname) (ALERTS)
        eval_time: 32m
        exp_samples: []
      - expr: count by (alertname) (ALERTS)
        eval_time: 41m
        exp_samples: []

  - name: success without proof is a false success too
    interval: 1m
    input_series:
      - series: fanout_runs_total{job="app", instance="a", fanout_manifest="release", fanout_state="unverified", fanout_status="fail", fanout_reason="check_failed", fanout_parent_outcome="success"}
        values: _x20 1x5
    promql_expr_test:
      - expr: count by (alertname) (ALERTS)
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="FanoutFalseSuccess"}', value: 1}

  - name: healthy, suspended and honestly failed runs are quiet
    interval: 1m
    input_series:
      - series: fanout_runs_total{job="app", instance="a", fanout_manifest="release", fanout_state="complete", fanout_status="pass", fanout_reason="covered", fanout_parent_outcome="success"}
        values: 1+5x20
      - series: fanout_runs_total{job="app", instance="a", fanout_manifest="release", fanout_state="waiting", fanout_status="inconclusive", fanout_reason="required_missing", fanout_parent_outcome="suspended"}
        values: 1+1x20
      - series: fanout_runs_total{job="app", instance="a", fanout_manifest="release", fanout_state="incomplete", fanout_status="fail", fanout_reason="parent_failed", fanout_parent_outcome="failure"}
        values: 1+1x20
      - series: fanout_overlap_checks_total{job="app", instance="a", fanout_manifest="research", fanout_group_name="lookups", fanout_overlap_status="pass", fanout_reason="within_limits"}
        values: 1+5x20
      - series: fanout_overlap_checks_total{job="app", instance="a", fanout_manifest="research", fanout_group_name="lookups", fanout_overlap_status="fail", fanout_reason="member_failed"}
        values: 1+1x20
    promql_expr_test:
      - expr: count by (alertname) (ALERTS)
        eval_time: 1m
        exp_samples: []
      - expr: count by (alertname) (ALERTS)
        eval_time: 20m
        exp_samples: []

  - name: an uncertain run fires whatever its parent did
    interval: 1m
    input_series:
      - series: fanout_runs_total{job="app", instance="a", fanout_manifest="release", fanout_state="uncertain", fanout_status="fail", fanout_reason="conflicting_receipts", fanout_parent_outcome="failure"}
        values: _x20 1x5
    promql_expr_test:
      - expr: count by (alertname) (ALERTS)
        eval_time: 19m
        exp_samples: []
      - expr: count by (alertname) (ALERTS)
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="FanoutUncertain"}', value: 1}

  - name: a deadline fires while the parent is still open
    interval: 1m
    input_series:
      - series: fanout_runs_total{job="app", instance="a", fanout_manifest="release", fanout_state="incomplete", fanout_status="fail", fanout_reason="deadline_expired", fanout_parent_outcome="open"}
        values: _x20 1x5
    promql_expr_test:
      - expr: count by (alertname) (ALERTS)
        eval_time: 19m
        exp_samples: []
      - expr: count by (alertname) (ALERTS)
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="FanoutDeadlineExpired"}', value: 1}

  - name: a broken limit is a fan-out gone serial
    interval: 1m
    input_series:
      - series: fanout_overlap_checks_total{job="app", instance="a", fanout_manifest="research", fanout_group_name="lookups", fanout_overlap_status="fail", fanout_reason="limit_violation"}
        values: _x20 1x19 2x5
    promql_expr_test:
      - expr: count by (alertname) (ALERTS)
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="FanoutGoneSerial"}', value: 1}
      - expr: count by (alertname) (ALERTS)
        eval_time: 35m
        exp_samples: []
      - expr: count by (alertname) (ALERTS)
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="FanoutGoneSerial"}', value: 1}

  - name: so is a blocked event loop, in a group where most runs have it
    interval: 1m
    input_series:
      - series: fanout_overlap_checks_total{job="app", instance="a", fanout_manifest="research", fanout_group_name="lookups", fanout_overlap_status="inconclusive", fanout_reason="loop_blocked"}
        values: 0+3x30
      - series: fanout_overlap_checks_total{job="app", instance="a", fanout_manifest="research", fanout_group_name="lookups", fanout_overlap_status="pass", fanout_reason="within_limits"}
        values: 0+2x30
      - series: fanout_overlap_checks_total{job="app", instance="a", fanout_manifest="research", fanout_group_name="writes", fanout_overlap_status="pass", fanout_reason="within_limits"}
        values: 0+50x30
    promql_expr_test:
      - expr: count by (alertname, fanout_group_name, fanout_reason) (ALERTS)
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="FanoutGoneSerial", fanout_group_name="lookups", fanout_reason="loop_blocked"}', value: 1}

  - name: a blocked event loop in half of the runs or fewer is quiet, also if one process has them all
    interval: 1m
    input_series:
      - series: fanout_overlap_checks_total{job="app", instance="a", fanout_manifest="research", fanout_group_name="lookups", fanout_overlap_status="inconclusive", fanout_reason="loop_blocked"}
        values: 0+2x30
      - series: fanout_overlap_checks_total{job="app", instance="b", fanout_manifest="research", fanout_group_name="lookups", fanout_overlap_status="pass", fanout_reason="within_limits"}
        values: 0+2x30
      - series: fanout_overlap_checks_total{job="app", instance="a", fanout_manifest="research", fanout_group_name="writes", fanout_overlap_status="inconclusive", fanout_reason="loop_blocked"}
        values: _x20 1x10
      - series: fanout_overlap_checks_total{job="app", instance="a", fanout_manifest="research", fanout_group_name="writes", fanout_overlap_status="pass", fanout_reason="within_limits"}
        values: 0+5x30
    promql_expr_test:
      - expr: count by (alertname) (ALERTS)
        eval_time: 20m
        exp_samples: []

  - name: a broken rule fires one alert, whatever the parent did, and a dropped request is a false success
    interval: 1m
    input_series:
      - series: fanout_runs_total{job="app", instance="a", fanout_manifest="refund", fanout_state="incomplete", fanout_status="fail", fanout_reason="forbidden_call", fanout_parent_outcome="failure"}
        values: _x20 1x5
      - series: fanout_runs_total{job="app", instance="a", fanout_manifest="refund", fanout_state="incomplete", fanout_status="fail", fanout_reason="out_of_order", fanout_parent_outcome="suspended"}
        values: _x20 1x5
      - series: fanout_runs_total{job="app", instance="a", fanout_manifest="refund", fanout_state="false_complete", fanout_status="fail", fanout_reason="too_many_calls", fanout_parent_outcome="success"}
        values: _x20 1x5
      - series: fanout_runs_total{job="app", instance="a", fanout_manifest="refund", fanout_state="false_complete", fanout_status="fail", fanout_reason="request_dropped", fanout_parent_outcome="success"}
        values: _x20 1x5
      - series: fanout_runs_total{job="app", instance="a", fanout_manifest="refund", fanout_state="waiting", fanout_status="inconclusive", fanout_reason="request_dropped", fanout_parent_outcome="suspended"}
        values: _x20 1x5
    promql_expr_test:
      - expr: count by (alertname, fanout_reason) (ALERTS)
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="FanoutRuleBroken", fanout_reason="forbidden_call"}', value: 1}
          - {labels: '{alertname="FanoutRuleBroken", fanout_reason="out_of_order"}', value: 1}
          - {labels: '{alertname="FanoutFalseSuccess", fanout_reason="too_many_calls"}', value: 1}
          - {labels: '{alertname="FanoutFalseSuccess", fanout_reason="request_dropped"}', value: 1}

  - name: a run that could not be seen is a blind spot, and no alarm
    interval: 1m
    input_series:
      - series: fanout_runs_total{job="app", instance="a", fanout_manifest="auto", fanout_state="unverified", fanout_status="inconclusive", fanout_reason="content_unavailable", fanout_parent_outcome="success"}
        values: _x20 1x5
      - series: fanout_runs_total{job="app", instance="a", fanout_manifest="auto", fanout_state="uncertain", fanout_status="inconclusive", fanout_reason="trace_broken", fanout_parent_outcome="success"}
        values: _x20 1x5
    promql_expr_test:
      - expr: count by (alertname) (ALERTS)
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="FanoutBlindSpot"}', value: 2}
