"""A case as the source that MLIR, IREE and Triton each compile."""
