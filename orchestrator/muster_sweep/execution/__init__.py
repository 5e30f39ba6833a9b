"""Running cases in disposable processes."""
