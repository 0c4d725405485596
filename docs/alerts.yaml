# Example rules for Prometheus. Every replica has the gauges, so each rule takes the greatest.
groups:
  - name: npu-reconciler
    rules:
      - alert: ReconcilerHasNoLeader
        expr: max by (lease) (reconciler_leader) == 0 or absent(reconciler_watches_up)
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "No replica holds the Lease {{ $labels.lease }}"}
      - alert: ReconcilerIsBlind
        expr: min(reconciler_watches_up) == 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "A replica cannot watch the cluster, and would move no pod"}
      - alert: ReconcilerFaultHandlingFails
        expr: max(reconciler_faults_failing) == 1
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "An error hinders fault handling; see: reconciler status"}
      - alert: ReconcilerFaultHandlingSuspended
        expr: max(reconciler_faults_suspended) == 1
        for: 4h
        labels: {severity: warning}
        annotations: {summary: "No pod is moved until: reconciler resume"}
      - alert: ReconcilerBreakerTripped
        expr: max(reconciler_breaker_tripped) == 1
        labels: {severity: critical}
        annotations: {summary: "No pod is moved until: reconciler resume"}
      - alert: ReconcilerSyncFails
        expr: max by (name) (reconciler_sync_state{state="failed"}) == 1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "The sync of {{ $labels.name }} fails; see: reconciler status"}
      - alert: ReconcilerChangesWait
        expr: max by (name) (reconciler_pending_changes) > 0
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} changes of {{ $labels.name }} wait; see: reconciler plan"}
      - alert: ReconcilerKeepsReverting
        expr: sum by (name) (increase(reconciler_drift_reverts_total[1h])) > 10
        labels: {severity: warning}
        annotations: {summary: "Something keeps changing the objects of {{ $labels.name }}"}
      - alert: ReconcilerMoveBlocked
        expr: max(reconciler_open_moves{state="blocked"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} moves are blocked; see: reconciler status"}
      - alert: ReconcilerRecoversSlowly
        expr: histogram_quantile(0.9, sum by (le) (rate(reconciler_recovery_seconds_bucket[1h]))) > 600
        labels: {severity: warning}
        annotations: {summary: "Replicas take over ten minutes to be Ready again"}
      - alert: NPUChipsUnhealthy
        expr: max by (pool) (reconciler_chips{health="unhealthy"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} chips of pool {{ $labels.pool }} are unhealthy"}
      - alert: NPUHealthUnknown
        expr: max by (pool) (reconciler_chips{health="unknown"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} chips of pool {{ $labels.pool }} have no report that can be trusted"}
