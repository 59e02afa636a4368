"""One module for each table. Each has `measure(quick: bool) -> Table`."""
