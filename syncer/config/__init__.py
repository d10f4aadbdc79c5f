"""syncer.toml."""
