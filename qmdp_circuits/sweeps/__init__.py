"""Grids of runs, in this process, in local processes or on a Dask cluster."""
