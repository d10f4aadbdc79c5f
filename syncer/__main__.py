from syncer.cli.app import main

main()
