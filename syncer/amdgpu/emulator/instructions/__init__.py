"""What each instruction does, a family to a file. `table.py` gathers them."""
