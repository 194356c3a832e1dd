# Unit tests for `promtool test rules`. Each sample is one minute after the previous one.
rule_files: [alerts.yaml]
tests:
  - name: a healthy deployment has no alert
    interval: 1m
    input_series:
      - {series: 'berth_worker_info{task_queue="berth"}', values: 1+0x60}
      - {series: 'berth_ready{task_queue="berth"}', values: 1+0x10 0 1+0x50}
      - {series: 'berth_operations_snapshot_age_seconds{task_queue="berth"}', values: 5+0x60}
      - {series: 'berth_operations_paused{task_queue="berth",cloud="aws"}', values: 0+0x10 1 1 0+0x50}
      - {series: 'berth_operations_terminated{task_queue="berth",cloud="aws"}', values: 0+0x60}
      - {series: 'berth_operations_oldest_age_seconds{task_queue="berth",cloud="aws"}', values: 0+60x60}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[1h])', eval_time: 1h, exp_samples: []}

  - name: two workers report one paused operation once
    interval: 1m
    input_series:
      - {series: 'berth_operations_paused{task_queue="berth",cloud="aws",instance="a"}', values: 1+0x10}
      - {series: 'berth_operations_paused{task_queue="berth",cloud="aws",instance="b"}', values: 1+0x10}
      - {series: 'berth_operations_paused{task_queue="berth",cloud="gce",instance="a"}', values: 0+0x10}
    alert_rule_test:
      - alertname: BerthOperationPaused
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, task_queue: berth, cloud: aws}
            exp_annotations:
              summary: "Paused operations on aws: 1"
              description: A paused operation may hold a stopped server. Find it with `berth list --only-open`, read its reason with `berth status`, and resume or abort it.

  - name: each fault fires its alert, which then resolves
    interval: 1m
    input_series:
      - {series: 'berth_worker_info{task_queue="berth"}', values: 1+0x40}
      - {series: 'berth_ready{task_queue="berth"}', values: 0+0x10 1+0x30}
      - {series: 'berth_ready{task_queue="other"}', values: 1+0x10 stale}
      - {series: 'berth_operations_snapshot_age_seconds{task_queue="berth"}', values: 1000+60x10 5+0x30}
      - {series: 'berth_operations_terminated{task_queue="berth",cloud="aws"}', values: 1+0x10 0+0x30}
      - {series: 'berth_operations_oldest_age_seconds{task_queue="berth",cloud="gce"}', values: 21660+60x10 0+0x30}
      - {series: 'temporal_workflow_task_execution_failed_total{task_queue="berth",workflow_type="Move"}', values: _x4 1+0x16 1 2+0x20}
    promql_expr_test:
      - expr: count by (alertname, task_queue) (ALERTS{alertstate="firing"})
        eval_time: 8m
        exp_samples:
          - {labels: '{alertname="BerthOperationTerminated",task_queue="berth"}', value: 1}
          - {labels: '{alertname="BerthOperationTooOld",task_queue="berth"}', value: 1}
          - {labels: '{alertname="BerthNotReady",task_queue="berth"}', value: 1}
          - {labels: '{alertname="BerthWorkerAbsent",task_queue="other"}', value: 1}
          - {labels: '{alertname="BerthWorkflowTasksFailing",task_queue="berth"}', value: 1}
          - {labels: '{alertname="BerthGaugesStale",task_queue="berth"}', value: 1}
      - {expr: ALERTS, eval_time: 20m, exp_samples: []}
      - expr: count by (alertname) (ALERTS)
        eval_time: 25m
        exp_samples: [{labels: '{alertname="BerthWorkflowTasksFailing"}', value: 1}]

  - name: a termination says how to finish the operation
    interval: 1m
    input_series:
      - {series: 'berth_operations_terminated{task_queue="berth",cloud="aws"}', values: 1+0x5}
    alert_rule_test:
      - alertname: BerthOperationTerminated
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, task_queue: berth, cloud: aws}
            exp_annotations:
              summary: "Terminated operations on aws: 1"
              description: A terminated operation has not rolled back. Find it with `berth list`, and send its request again to finish it.

  - name: a deployment with no process fires only BerthWorkerAbsent
    interval: 1m
    input_series:
      - {series: 'berth_worker_info{task_queue="berth"}', values: 1 stale}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples: [{labels: '{alertname="BerthWorkerAbsent"}', value: 1}]
