"""Searches that try commits or inputs against a failing case: bisect, find-fix and reduce."""
