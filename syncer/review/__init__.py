"""History rules, the pull request, and landing it."""
