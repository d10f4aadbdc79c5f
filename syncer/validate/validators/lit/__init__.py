"""LLVM's regression tests, run through the build's own lit."""
