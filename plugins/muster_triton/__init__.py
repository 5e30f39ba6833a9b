"""Turns a Triton kernel and its autotune configurations into instances, with no GPU."""

from muster_triton.defining import define

__all__ = ["define"]
