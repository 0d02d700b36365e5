"""How a user's columns become a model's features."""

from dataclasses import asdict, dataclass
from typing import Any, Literal, Self

from .raw import MatrixKind


@dataclass(frozen=True)
class Column:
    """A number becomes ``(asinh(value / tail) - shift) / scale``, with no asinh if `tail` is 0.

    A flag becomes 0 or 1, and a category one-hot. `fill` stands in for a missing number or flag.
    """

    name: str
    kind: Literal["number", "flag", "category"]
    fill: float = 0.0
    tail: float = 0.0
    shift: float = 0.0
    scale: float = 1.0
    categories: tuple[str, ...] = ()

    @property
    def width(self) -> int:
        return len(self.categories) if self.kind == "category" else 1


@dataclass(frozen=True)
class FeatureStep:
    """A step of `engineering`, with what was fitted for it."""

    name: str
    shift: tuple[float, ...] = ()  # a generated column becomes ``(value - shift) / scale``
    scale: tuple[float, ...] = ()
    width: int = 0  # of one-hot degrees
    paths: tuple[str, ...] = ()  # of composed features
    kept: tuple[int, ...] = ()  # a selector's columns
    graph: int = 0  # the checksum of the one graph that it is tied to
    table: str = ""  # each node's values, as float16 in Base64


@dataclass(frozen=True)
class Encoding:
    """Features are a ready matrix, then the encoded columns; or, if there are neither, structural ones."""

    features: int
    edge_features: int = 0
    node_columns: tuple[Column, ...] = ()
    edge_columns: tuple[Column, ...] = ()
    matrix_kind: MatrixKind = "values"
    structural: bool = False
    landmarks: tuple[str, ...] = ()  # ids of the nodes that structural features give positions from
    symmetric: bool = False  # every edge also runs the other way
    weight_column: str | None = None
    id_column: str | None = None
    feature_steps: tuple[FeatureStep, ...] = ()  # models and runners apply them to the features

    def to_json(self) -> dict[str, Any]:
        return _with_lists(asdict(self))

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        fields = _with_tuples(stored)
        for key in ("node_columns", "edge_columns"):
            fields[key] = tuple(Column(**_with_tuples(column)) for column in fields.get(key, ()))
        steps = tuple(FeatureStep(**_with_tuples(step)) for step in fields.pop("feature_steps", ()))
        return cls(**fields, feature_steps=steps)


def _with_lists(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_lists(item) for key, item in value.items()}
    return [_with_lists(item) for item in value] if isinstance(value, tuple) else value


def _with_tuples(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in fields.items()}
