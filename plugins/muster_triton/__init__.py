"""Turns a Triton kernel and its autotune configurations into instances, with no GPU."""

from muster_triton.defining import define, step

__all__ = ["define", "step"]
