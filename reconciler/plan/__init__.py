"""Internal. Pure: decides what differs, in what order to apply it, and what may be pruned."""
