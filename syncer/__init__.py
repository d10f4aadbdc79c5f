"""Pick upstream LLVM pull requests into a fork, and validate them for its GPUs."""
