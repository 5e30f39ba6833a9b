"""Which cases an instance gets, and what data each holds. Nothing here needs a device or NumPy."""
