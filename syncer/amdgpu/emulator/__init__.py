"""An interpreter for the assembly of matrix kernels. `run.py` is the way in."""
