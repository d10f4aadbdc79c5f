"""The config, syncer.toml: its tables, and reading it."""
