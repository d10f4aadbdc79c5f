"""Convolutions from IREE's and Triton's own compilers, to test the emulator on others' code.

Neither wheel is a dependency: put `iree-base-compiler` and `triton` on PYTHONPATH. No GPU is used.
"""
