"""Instances as columns: each distinct value is read once, and an Instance is made only on demand."""
