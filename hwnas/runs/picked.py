"""A model together with the point that it was picked as."""

import warnings
from dataclasses import dataclass, field

from hwnas.core.model import Model
from hwnas.core.records import Record
from hwnas.data.dataset import Dataset
from hwnas.deploy.targets import typical_batch
from hwnas.runs.restoring import model_of
from hwnas.runs.store import Store
from hwnas.runtime.graph import GraphData


@dataclass(frozen=True, eq=False, kw_only=True)
class PickedModel(Model):
    """`hwnas.export` reads the accelerator from its record, so the bundle has the figures of the front."""

    record: Record = field(repr=False)
    timed_graph: GraphData = field(repr=False)


def picked_model(record: Record, store: Store, data: Dataset, batch: int) -> PickedModel:
    model, is_new = model_of(record, store, data)
    if is_new and model.val != record["val"]:
        warnings.warn(
            f"the weights of {record['id']} were not kept, as it is far from the front; trained again, "
            f"it scores {model.val:.4g} where it scored {record['val']:.4g}",
            stacklevel=3,
        )
        record = record | {"val": model.val, "test": None}
    parts = (
        model.graph,
        model.weights,
        model.task,
        model.encoding,
        model.design,
        record["val"],
        record["test"],
    )
    return PickedModel(*parts, record=record, timed_graph=typical_batch(data.graph, batch))
