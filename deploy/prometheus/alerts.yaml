# Alert rules for berth. docs/monitoring.md describes the metrics.
# Every worker of a task queue exports the same gauges of operations, so the rules take their maximum and never their sum.
groups:
  - name: berth
    rules:
      - alert: BerthOperationPaused
        expr: max by (task_queue, cloud) (berth_operations_paused) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Paused operations on {{ $labels.cloud }}: {{ $value }}"
          description: A paused operation may hold a stopped server. Find it with `berth list --only-open`, read its reason with `berth status`, and resume or abort it.

      - alert: BerthOperationTerminated
        expr: max by (task_queue, cloud) (berth_operations_terminated) > 0
        labels: {severity: critical}
        annotations:
          summary: "Terminated operations on {{ $labels.cloud }}: {{ $value }}"
          description: A terminated operation has not rolled back. Find it with `berth list`, and send its request again to finish it.

      - alert: BerthOperationTooOld
        expr: max by (task_queue, cloud) (berth_operations_oldest_age_seconds) > 6 * 3600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "An operation on {{ $labels.cloud }} has been open for more than 6 hours"
          description: Find it with `berth list --only-open`. `berth status` shows what it waits for.

      - alert: BerthNotReady
        expr: min by (task_queue) (berth_ready) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Temporal does not respond, or its database does not accept writes
          description: "`berth doctor` and /readyz name the cause, such as a full disk. Open operations continue once it is fixed."

      # The first term covers a task queue that only a gateway still serves, and the second a deployment with no worker at all.
      - alert: BerthWorkerAbsent
        expr: (max by (task_queue) (berth_ready) unless max by (task_queue) (berth_worker_info)) or (absent(berth_worker_info) unless on () berth_ready)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No worker is running, or Prometheus cannot scrape one
          description: Open operations wait, perhaps with a stopped server. Start `berth worker` with --http.

      # The counter is absent until the first failure, which increase() would miss.
      - alert: BerthWorkflowTasksFailing
        expr: |
          sum by (task_queue, workflow_type) (
            increase(temporal_workflow_task_execution_failed_total[15m]) > 0
            or (temporal_workflow_task_execution_failed_total unless temporal_workflow_task_execution_failed_total offset 15m)
          )
        labels: {severity: warning}
        annotations:
          summary: "Workflow tasks of {{ $labels.workflow_type }} fail"
          description: The workflow makes no progress, for example because a worker cannot replay its history. Read the workers' logs.

      - alert: BerthGaugesStale
        expr: min by (task_queue) (berth_operations_snapshot_age_seconds) > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No worker has listed the operations for 15 minutes
          description: The alerts for paused, terminated and old operations use outdated values. Read the workers' logs, and check Temporal's visibility store.
