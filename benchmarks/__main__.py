import os
import platform
import sys
from importlib import import_module
from importlib.metadata import version

DEFAULT = [
    "overhead",
    "helpers",
    "plans",
    "conversations",
    "offline",
    "large",
    "backends",
    "ledgers",
    "receiver",
    "receiver_history",
]

print(
    f"Python {platform.python_version()}, SDK {version('opentelemetry-sdk')}, {os.cpu_count()} x {platform.machine()}"
)
for name in sys.argv[1:] or DEFAULT:
    module = import_module(f"benchmarks.{name}")
    print(f"\n{module.__doc__.splitlines()[0]}", flush=True)
    module.main()
