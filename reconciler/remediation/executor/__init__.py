"""Writes fault handling's decisions to the cluster: the ledger, taints, evictions and Events."""
