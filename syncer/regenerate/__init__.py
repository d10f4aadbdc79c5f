"""Resolving conflicts in generated tests: merge what people wrote, and generate the rest again."""
