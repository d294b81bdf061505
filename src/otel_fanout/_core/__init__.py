"""Steps to receipts to a verdict. Pure: no clock, lock, I/O or SDK."""
