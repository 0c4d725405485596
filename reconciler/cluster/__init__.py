"""The snapshot of a cluster that decisions are made from: its nodes, pods, workloads and chip health."""
