"""Benchmarks that run the project beside its peers, and write the tables of the docs."""
