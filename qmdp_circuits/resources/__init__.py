"""Gate counts, drawings and export for every circuit of the library."""
