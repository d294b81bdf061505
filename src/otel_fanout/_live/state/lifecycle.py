"""The life of a run in one process. Every change of its stage is in this table, and nowhere else.

A run is FREEZING from the moment that a span turns out to have a manifest, until the ledger has said whether the run
may begin or resume. It is then OPEN, or REFUSED: its spans are not judged, and every verdict gives the reason. It is
ENDING while the verdict at its parent's end is worked out, and then CLOSED, or SUSPENDED until it is resumed.

In a worker, whose parent is in another process, a run is JOINING until its manifest has been fetched, and then SERVING.
"""

from enum import Enum, auto


class Stage(Enum):
    FREEZING = auto()
    OPEN = auto()
    REFUSED = auto()
    ENDING = auto()
    SUSPENDED = auto()
    CLOSED = auto()
    JOINING = auto()
    SERVING = auto()


class Event(Enum):
    ADMIT = auto()
    REFUSE = auto()
    REVISE = auto()
    END = auto()
    SUSPEND = auto()
    CLOSE = auto()


TRANSITIONS: dict[Stage, dict[Event, Stage]] = {
    Stage.FREEZING: {Event.ADMIT: Stage.OPEN, Event.REFUSE: Stage.REFUSED, Event.END: Stage.ENDING},
    Stage.OPEN: {Event.REVISE: Stage.OPEN, Event.REFUSE: Stage.REFUSED, Event.END: Stage.ENDING},
    # A revision approves the retry of a run that was refused for having a final verdict.
    Stage.REFUSED: {Event.REVISE: Stage.OPEN, Event.REFUSE: Stage.REFUSED, Event.END: Stage.ENDING},
    Stage.ENDING: {Event.SUSPEND: Stage.SUSPENDED, Event.CLOSE: Stage.CLOSED},
    Stage.SUSPENDED: {Event.CLOSE: Stage.CLOSED},
    Stage.JOINING: {Event.ADMIT: Stage.SERVING, Event.CLOSE: Stage.CLOSED},
    Stage.SERVING: {Event.CLOSE: Stage.CLOSED},
    Stage.CLOSED: {},
}

COLLECTING = (Stage.OPEN, Stage.SERVING, Stage.FREEZING, Stage.ENDING, Stage.SUSPENDED, Stage.JOINING)
"""The stages in which a span that starts below the run becomes a part of it."""
WITH_PARENT = (Stage.OPEN, Stage.FREEZING, Stage.REFUSED)
"""The stages in which the run's parent span is open in this process."""
