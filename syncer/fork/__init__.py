"""The fork's layout, its base, and what it carries."""
