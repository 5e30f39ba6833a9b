"""Finding out what a failure was, whose it was, and the smallest case that shows it."""
