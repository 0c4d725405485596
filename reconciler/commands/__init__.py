"""The logic of the `reconciler` commands. Each file implements the command that has the same name."""
