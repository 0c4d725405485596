"""The daemon's web server: probes, metrics, the status page and incoming webhooks."""
