"""Internal. The loop's HTTP endpoints, and the status page."""
