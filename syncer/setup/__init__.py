"""Getting started: init, doctor and the demo's repositories."""
