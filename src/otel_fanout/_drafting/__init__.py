"""Drafts a manifest from the traces of good runs."""
