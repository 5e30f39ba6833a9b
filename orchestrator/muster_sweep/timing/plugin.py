"""Registers the timing commands."""

from muster import Command, hookimpl


@hookimpl
def muster_commands() -> list[Command]:
    return []
