"""Calling instances on a program's own arrays, and the selections that say which."""
