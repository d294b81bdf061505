"""What a resource's attributes say about where its spans come from."""

from hashlib import blake2b
from typing import NamedTuple

from .._model.values import Attributes, attribute_text
from . import table

SERVICE_NAME = "service.name"
# Two resources that differ in one of these belong to different processes.
_PROCESS_KEYS = (
    SERVICE_NAME,
    "service.namespace",
    "service.version",
    "service.instance.id",
    "host.name",
    "host.id",
    "process.pid",
    "process.creation.time",
    "container.id",
    "container.name",
    "k8s.node.name",
    "k8s.pod.name",
    "k8s.pod.uid",
    "k8s.container.name",
    "faas.instance",
    "aws.ecs.task.arn",
    "telemetry.sdk.language",
)


class Origin(NamedTuple):
    """The fields of a span that come from its resource."""

    host: str | None
    coarse: bool | None
    service: str | None
    process: str | None


def origin_of(resource: Attributes) -> Origin:
    """Values are compared as text, since some backends keep nothing else."""
    known = {key: attribute_text(resource[key]) for key in _PROCESS_KEYS if resource.get(key) is not None}
    process = blake2b(ascii(known).encode(), digest_size=8).hexdigest() if known else None
    return Origin(_host_of(resource), _is_coarse(resource), known.get(SERVICE_NAME), process)


def _host_of(resource: Attributes) -> str | None:
    return next((str(resource[key]) for key in table.HOST_KEYS if key in resource), None)


def _is_coarse(resource: Attributes) -> bool | None:
    """Whether the SDK cuts times to whole milliseconds, or None if the resource does not name its SDK."""
    return resource[table.LANGUAGE] in table.COARSE_LANGUAGES if table.LANGUAGE in resource else None
