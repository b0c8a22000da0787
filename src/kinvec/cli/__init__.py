"""The command-line interface. No other package writes to standard output or standard error."""
