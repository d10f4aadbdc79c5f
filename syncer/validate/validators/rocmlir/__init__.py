"""Validating with rocMLIR's own tools."""
