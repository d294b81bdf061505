"""Adds the processor to an application."""
