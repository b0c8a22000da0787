"""One module per command. Each defines `COMMAND`, and is in `parser.COMMAND_SUMMARIES`."""
