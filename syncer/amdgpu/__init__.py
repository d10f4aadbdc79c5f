"""AMDGPU assembly: reading it, checking it without running it, and emulating it.

Nothing here knows of git or of convolutions.
"""
