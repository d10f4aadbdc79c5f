"""Moving the base: where to, the sync commits, and what a branch did to the patches."""
