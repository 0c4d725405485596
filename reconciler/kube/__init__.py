"""Internal. Makes every request to the Kubernetes API."""
