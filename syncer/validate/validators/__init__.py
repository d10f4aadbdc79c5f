"""The validators: each is one way to check a commit."""
