"""Internal. A component's kind as a base manifest with its settings patched in."""
