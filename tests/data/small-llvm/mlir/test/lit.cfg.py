raise SystemExit("As in LLVM, a suite loads only through its site configuration.")
