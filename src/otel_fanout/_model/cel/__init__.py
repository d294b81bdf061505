"""CEL, the language of a manifest's expressions: running it within limits, and explaining its errors."""
