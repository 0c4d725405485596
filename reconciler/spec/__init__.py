"""Internal. The vocabulary: our kinds, object identity, findings, plans and stored state."""
