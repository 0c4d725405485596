"""Pure functions that decide what differs between git and the cluster, and what may be pruned."""
