"""Reading interaction logs."""
