"""Comparing two manifests, sweeps or bench runs."""
