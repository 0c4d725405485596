"""Pure decisions about planned work: MaintenancePlans, rollouts, and checks before a return to service."""
