"""For tests: record spans, check them against a contract or manifests, and capture live verdicts.

The pytest fixture `fanout` needs no import.
"""

from ._testing.capture import Capture
from ._testing.recorder import Recorder, check

__all__ = ["Capture", "Recorder", "check"]
