"""Internal. Gathers what a plan needs from the cluster, and carries the plan out."""
