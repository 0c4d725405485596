"""Kubernetes objects as plain dicts, findings, errors and asyncio helpers. Every package may use these."""
