"""The helpers that an application or an integration calls."""
