"""Reads trace files.

`unpacking.py` takes off compression and text encodings. `pieces.py` splits a large file at the places that `cutting.py`
finds, with `protobuf_wire.py` for protobuf. `formats.py` recognizes the format, and calls its reader. `documents.py`
has what the readers of JSON share, and each other file is the reader of one format.
"""
