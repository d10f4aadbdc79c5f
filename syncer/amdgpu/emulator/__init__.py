"""An interpreter for the assembly of matrix kernels. `program.py` is the way in."""
