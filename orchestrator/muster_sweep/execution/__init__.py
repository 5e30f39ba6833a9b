"""Running cases in disposable processes, and finding out what a failure was."""
