"""Plans, applying them, and picks that are paused at a conflict."""
