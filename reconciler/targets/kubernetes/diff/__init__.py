"""Pure functions that find the differences between git and the cluster, and decide what is safe to prune."""
