"""The `qmdp` command: parsing, progress and printing."""
