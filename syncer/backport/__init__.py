"""Copying the fork's own commits and PRs from one target to another."""
