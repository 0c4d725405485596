"""Internal. Pure: finds mistakes in what a repository renders to."""
