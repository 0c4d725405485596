"""Internal. Observes NPU health in the cluster, and carries moves out."""
