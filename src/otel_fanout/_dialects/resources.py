"""What a resource's attributes say about where its spans come from."""

from hashlib import blake2b
from typing import NamedTuple

from .._model.values import Attributes, attribute_text
from .reading import host_of, is_coarse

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
    return Origin(host_of(resource), is_coarse(resource), known.get(SERVICE_NAME), process)
