"""The contract with backends, and the devices that they find."""
