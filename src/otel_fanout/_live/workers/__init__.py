"""Runs that several processes share through a ledger."""
