"""Handing a plan's batches to pytest-xdist workers."""
