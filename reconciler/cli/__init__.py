"""The command line: options, printing and exit codes.

Each command has two files. The file in this package defines the options, and the file in `commands/` contains
the logic. A command imports slow modules only when the command runs, so that the commands that need no
cluster start quickly.
"""
