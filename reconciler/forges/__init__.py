"""Talks to the service that hosts the git repository (the forge): comments, commit statuses and webhooks.

To add a forge, subclass `forge.Forge` in a new file, and add it to `registry.FORGES`.
"""
