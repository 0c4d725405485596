"""The formats of the documents that the reconciler stores: the inventory, the ledger and the controls."""
