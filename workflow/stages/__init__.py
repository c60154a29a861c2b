"""One module per command. The command line and `Competition` only delegate to these."""
