"""Laying a case out in hostile memory, and judging what a kernel leaves there."""
