"""The command line's frame, and the commands that need only the manifest."""
