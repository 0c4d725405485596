"""The command line: options, printing and exit codes.

Each command has one file here for its options, and one file in `commands/` for its logic. A command imports
slow modules only when it runs, so that the commands that need no cluster start quickly.
"""
