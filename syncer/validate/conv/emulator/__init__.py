"""An interpreter for the AMDGPU assembly of the built-in kernels. `run.py` is the way in."""
