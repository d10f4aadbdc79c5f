"""Building a commit, running validators on it, and judging what they found."""
