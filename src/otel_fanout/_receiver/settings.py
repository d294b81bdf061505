"""How long the receiver waits, and how long it keeps things."""

import msgspec


class Settings(msgspec.Struct, frozen=True):
    """The receiver's waiting times, in nanoseconds."""

    settle: int
    """A run is judged once its spans have been quiet for this long."""
    give_up: int
    """A trace that has been quiet for this long gets no parent and no correction any more."""
    keep: int
    """A verdict is deleted this long after it last changed."""
