"""Checking a batch of instances, from its cases to its results."""
