"""Loading an instance's binaries, and running its steps."""
