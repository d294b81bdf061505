"""How each instrumentation spells things, and the reading of a span by those spellings."""
