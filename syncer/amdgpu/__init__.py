"""AMDGPU code objects: reading them, checking them without running them, and emulating them.

Nothing here knows of git or of convolutions.
"""
