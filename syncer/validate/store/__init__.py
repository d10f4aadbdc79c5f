"""Stored results: when they still count, their files, and their form as commit statuses."""
