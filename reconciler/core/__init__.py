"""Basic helpers that every other package can import.

They cover Kubernetes objects as plain dicts, findings, errors and asyncio.
"""
