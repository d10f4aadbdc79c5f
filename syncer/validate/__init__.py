"""Toolchains, validators and verdicts."""
