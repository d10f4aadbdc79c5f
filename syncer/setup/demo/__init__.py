"""The demo: a made-up upstream and fork, a compiler built from their source, and a story."""
