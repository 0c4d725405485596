"""The logic of the `reconciler` commands.

Each file is named after the command that the file implements.
"""
