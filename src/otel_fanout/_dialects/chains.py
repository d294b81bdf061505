"""How instrumentations mark a chain: a crew, a graph or a pipeline, which holds calls without being an agent."""

from .._model.values import Attributes
from .identity import has_mark
from .table import LANGFUSE_TYPE, OPENINFERENCE_KIND, Mark

_CHAIN_MARKS: tuple[Mark, ...] = (
    (OPENINFERENCE_KIND, "CHAIN"),
    (LANGFUSE_TYPE, "chain"),
    ("langsmith.span.kind", "chain"),
    ("mlflow.spanType", "CHAIN"),
    ("mlflow.spanType", '"CHAIN"'),
)


def is_chain(attributes: Attributes) -> bool:
    return has_mark(attributes, _CHAIN_MARKS)
