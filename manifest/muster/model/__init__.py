"""What an instance is: its tensors, its contract, its steps and its id. Nothing here reads a user's file."""
