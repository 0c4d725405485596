# Example alerts for Prometheus. Every replica reports the gauges, so each expression aggregates the replicas.
groups:
  - name: npu-reconciler
    rules:
      - alert: ReconcilerHasNoLeader
        expr: max by (lease) (reconciler_leader) == 0 or absent(reconciler_watches_up)
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "No reconciler replica is the leader for the Lease {{ $labels.lease }}"}
      - alert: ReconcilerIsBlind
        expr: min(reconciler_watches_up) == 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "A reconciler replica cannot watch the cluster, so it cannot move pods"}
      - alert: ReconcilerFaultHandlingFails
        expr: max(reconciler_faults_failing) == 1
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "An error is disrupting fault handling; for details, run: reconciler status"}
      - alert: ReconcilerFaultHandlingSuspended
        expr: max(reconciler_faults_suspended) == 1
        for: 4h
        labels: {severity: warning}
        annotations: {summary: "Fault handling is suspended, so no pod is moved; to restart it, run: reconciler resume"}
      - alert: ReconcilerBreakerTripped
        expr: max(reconciler_breaker_tripped) == 1
        labels: {severity: critical}
        annotations: {summary: "The circuit breaker has tripped, so no pod is moved; to reset it, run: reconciler resume"}
      - alert: ReconcilerSyncFails
        expr: max by (name) (reconciler_sync_state{state="failed"}) == 1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "The sync of application {{ $labels.name }} is failing; for details, run: reconciler status"}
      - alert: ReconcilerChangesWait
        expr: max by (name) (reconciler_pending_changes) > 0
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} changes of application {{ $labels.name }} have not been applied; to list them, run: reconciler plan"}
      - alert: ReconcilerKeepsReverting
        expr: sum by (name) (increase(reconciler_drift_reverts_total[1h])) > 10
        labels: {severity: warning}
        annotations: {summary: "The objects of application {{ $labels.name }} keep drifting, and the reconciler keeps reverting them"}
      - alert: ReconcilerMoveBlocked
        expr: max(reconciler_open_moves{state="blocked"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} pod moves are blocked; for the reasons, run: reconciler status"}
      - alert: ReconcilerRecoversSlowly
        expr: histogram_quantile(0.9, sum by (le) (rate(reconciler_recovery_seconds_bucket[1h]))) > 600
        labels: {severity: warning}
        annotations: {summary: "After a fault, replacement pods take more than ten minutes to become Ready"}
      - alert: ReconcilerMaintenanceFailed
        expr: max by (kind) (reconciler_maintenance{state="failed"}) > 0
        labels: {severity: critical}
        annotations: {summary: "A {{ $labels.kind }} has stopped at a node that failed; for the reason, run: reconciler status"}
      - alert: ReconcilerMaintenanceWaits
        expr: max(reconciler_maintenance{state="waiting"}) > 0 or max(reconciler_maintenance{kind="ReturnToService", state="running"}) > 0 or max(reconciler_nodes_not_drained) > 0
        for: 4h
        labels: {severity: warning}
        annotations: {summary: "Planned work or a drain has been waiting for hours; for the reason, run: reconciler status"}
      - alert: NPUChipsUnhealthy
        expr: max by (pool) (reconciler_chips{health="unhealthy"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} chips of pool {{ $labels.pool }} are unhealthy"}
      - alert: NPUHealthUnknown
        expr: max by (pool) (reconciler_chips{health="unknown"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} chips of pool {{ $labels.pool }} have unknown health, because their health reports cannot be trusted"}
