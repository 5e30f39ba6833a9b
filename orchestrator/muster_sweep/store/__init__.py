"""A sweep's stored run."""
