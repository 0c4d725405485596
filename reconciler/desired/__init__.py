"""Turns a git repository into the desired state: `source` reads it, `render` expands it, `rules` check it."""
