"""The built-in convolution suite."""
