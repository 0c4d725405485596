"""The capacity checks of a plan: whether a revision's pods get chips, now and after a chip or node fails."""
