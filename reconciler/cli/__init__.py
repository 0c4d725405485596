"""The command line: options, printing and exit codes. Each command has a file, as in `commands/`.

A command imports what is slow to import only when it runs, so that offline commands start quickly.
"""
