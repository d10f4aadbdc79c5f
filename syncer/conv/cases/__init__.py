"""Convolution cases, and the files that list them."""
