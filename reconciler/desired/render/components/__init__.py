"""Renders a MindCluster component: chooses a base manifest, and patches the settings into it."""
