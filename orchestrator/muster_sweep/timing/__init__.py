"""Timing verified instances."""
