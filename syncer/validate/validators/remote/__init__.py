"""Validators that run elsewhere, and are followed through a commit status."""
