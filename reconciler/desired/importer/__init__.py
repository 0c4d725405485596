"""Turns the objects that run in a cluster into the files of a repository, for the `import` command."""
