"""Internal. Kustomize folders and Helm charts, through the real programs."""
