"""`--trace-url`: a template for the link from a run to its trace."""

import re
from collections.abc import Callable

from .address import BackendError

TraceUrl = Callable[[int], str | None]
_PLACEHOLDER = "{trace_id}"


def links_from(template: str) -> TraceUrl:
    template = template.strip()
    # Other braces stay as they are: Grafana's links hold JSON.
    if not re.match("(?i)https?://", template) or _PLACEHOLDER not in template or not template.isprintable():
        raise BackendError(
            f"--trace-url must be an http or https URL with {_PLACEHOLDER} in it, such as "
            f"'https://jaeger.example/trace/{_PLACEHOLDER}'"
        )
    return lambda trace_id: template.replace(_PLACEHOLDER, f"{trace_id:032x}").replace(" ", "%20")
