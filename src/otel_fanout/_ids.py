"""Random ids that leave alone the sequence of `random`, which an application may have seeded."""

import os
from random import Random

_source = Random()
random_bits = _source.getrandbits


def new_run_id() -> str:
    return random_bits(128).to_bytes(16, "big").hex()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_source.seed)
