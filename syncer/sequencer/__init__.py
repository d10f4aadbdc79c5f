"""Carries out the steps of a pick or a bump, and pauses at a conflict, as git's sequencer does."""
