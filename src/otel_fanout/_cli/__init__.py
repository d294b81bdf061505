"""The commands. `main.py` parses the arguments, and imports only the file of the command that was asked for.

`check.py` has `check`, `init`, `validate` and `schema`, and `stored.py` has `runs`, `show` and `prune`. `explain`,
`serve` and `demo` are in the files whose names begin so. `sources.py` opens the trace arguments that several share.
"""
