"""Convolutions: their cases, their reference, and their kernels as IR. It knows nothing of git."""
