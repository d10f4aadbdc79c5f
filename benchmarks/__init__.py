"""Measurements, which are not part of the test suite."""
