"""Adds the processor to an application.

`processor.py` has `FanoutProcessor`. `install.py` adds one to each provider, and `auto.py` does that under
`opentelemetry-instrument`. `settings.py` holds the arguments that the three share.
"""
