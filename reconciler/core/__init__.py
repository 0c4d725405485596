"""Basic helpers that every other package can import.

The helpers cover Kubernetes objects as plain dicts, findings, errors and asyncio.
"""
