"""Internal. Runs sync and fault handling under their Leases, once or in a loop."""
