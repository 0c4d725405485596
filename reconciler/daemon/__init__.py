"""The daemon behind `run`: the sync loop, the fault loop, metrics, notifications and the status page."""
