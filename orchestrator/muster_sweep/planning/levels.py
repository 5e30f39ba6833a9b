"""How hard a sweep may check."""

LEVELS = ("quick", "default", "deep")
