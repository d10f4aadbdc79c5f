"""Following upstream: the tracked list, status, and watch rules."""
