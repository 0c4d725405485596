"""Internal. The commands."""
