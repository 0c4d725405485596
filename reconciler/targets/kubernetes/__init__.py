"""Plans and applies a sync to Kubernetes: diff, apply, hooks and prune."""
