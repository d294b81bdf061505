"""The state of the runs in this process."""
