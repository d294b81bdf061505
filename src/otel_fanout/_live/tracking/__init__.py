"""Follows each span from its start to its end."""
