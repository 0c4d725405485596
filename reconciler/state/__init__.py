"""The formats that we store in the cluster: the inventory, the ledger and the controls."""
