"""Compiling sources into the cache."""
