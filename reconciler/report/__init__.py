"""Internal. Shows plans and status as text and as JSON."""
