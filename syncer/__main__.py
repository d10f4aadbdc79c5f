"""`python -m syncer`."""

from syncer.cli.app import main

main()
