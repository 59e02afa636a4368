"""Drawings of a circuit by block or by gate, under the router tree if it has one."""
