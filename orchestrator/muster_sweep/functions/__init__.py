"""Calling a Python function on a library's arrays, and guarding the memory that it allocates."""
