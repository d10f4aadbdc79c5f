"""REFs, and the upstream history that they name."""
