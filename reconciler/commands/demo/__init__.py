"""The `demo` command: shows the reconciler's main features on a local sandbox cluster."""
