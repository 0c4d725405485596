"""The systems that a repository is synced to, and the life cycle of a sync that they share."""
