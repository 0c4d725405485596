"""Internal. Whether the pods that a revision asks for find chips, now and after a loss."""
