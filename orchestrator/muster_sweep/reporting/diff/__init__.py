"""Comparing two manifests or sweeps."""
