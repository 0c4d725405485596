"""Internal. The way back: from what a cluster runs to the files of a repository."""
