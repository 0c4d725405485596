"""Internal. Pure: decides which pods leave which chips, and when."""
