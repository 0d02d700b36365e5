"""A point's model: read from the run or, if its weights were dropped, trained again from its seed."""

from hwnas.core.design import Design
from hwnas.core.model import Model
from hwnas.core.records import Record, is_ensemble
from hwnas.data.dataset import Dataset
from hwnas.runs.store import Store


def model_of(record: Record, store: Store, data: Dataset) -> tuple[Model, bool]:
    """The model, and whether it had to be trained."""
    path = store.model_path(record)
    if path.exists() or is_ensemble(record) or not store.may_drop_weights:
        return Model.read(path), False
    from hwnas.runs.attempts import TrainingJob, start
    from hwnas.runs.workers import Place
    from hwnas.training.planning import Plan

    training = record["training"]
    model, seed = start(
        Design.model_validate(record["design"]), data, store.settings().seed, training["kept"]
    )
    epochs = None if training["kept"] else training["epochs"]
    return TrainingJob(model, seed, Plan(training["way"], 0), epochs=epochs)(Place(data)).model, True
