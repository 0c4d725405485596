"""Internal. The `demo` command."""
