"""From a snapshot to a verdict. Pure: no clock, lock, I/O or SDK."""
