"""Stored runs, for people and programs to read."""
