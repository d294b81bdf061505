"""One run, its open spans, and the registry of a processor's runs. Nothing here knows of other processes."""
