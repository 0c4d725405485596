"""Formats the results of commands as text, Markdown, JSON and YAML."""
