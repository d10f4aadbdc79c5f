"""Static checks of waits and hazards, on every path through a function. `run.py` is the way in."""
