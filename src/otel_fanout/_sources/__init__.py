"""Reads spans from files and from backends."""
