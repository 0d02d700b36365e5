"""``hwnas predict``."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, echo

from hwnas.cli.options import Id, Label, TaskName, Threads

if TYPE_CHECKING:
    from hwnas.runtime.encoding import Encoding
    from hwnas.runtime.runner import Runner
    from hwnas.runtime.task import Task


def predict(
    bundle: Annotated[
        Path,
        Argument(metavar="BUNDLE", help="A folder that `hwnas export` wrote, or a run for its best model."),
    ],
    data: Annotated[str, Argument(metavar="DATA", help="A dataset's name, a file or a folder.")],
    out: Annotated[Path, Option(help="The CSV file to write.")] = Path("predictions.csv"),
    pairs: Annotated[Path | None, Option(help="For a link model, a table of the pairs to score.")] = None,
    id: Id = None,
    label: Label = None,
    task: TaskName = None,
    threads: Threads = 1,
) -> None:
    """Predict for a graph with the columns that the model was trained on. It needs no labels."""
    # --label and --task are taken so that a search's data options can be repeated; the bundle knows both.
    from hwnas.data.prediction import load_inputs
    from hwnas.runtime.predictions import check_replaceable, write_predictions

    runner, encoding, model_task = _open(bundle, threads)
    check_replaceable(out)
    inputs = load_inputs(data, encoding, model_task, id=id, pairs=pairs)
    for note in inputs.notes:
        echo(note, err=True)
    outputs = runner(runner.prepare(inputs.graph))
    write_predictions(out, inputs, outputs, model_task)
    echo(f"Wrote {len(outputs):,} predictions to {out}, using {runner.runtime}.", err=not out.is_file())


def _open(folder: Path, threads: int) -> tuple[Runner, Encoding, Task]:
    from hwnas.deploy.targets import open_runner, parse_target
    from hwnas.runtime.bundle import Bundle

    if (folder / "run.json").exists():
        from hwnas.runs.run import Run

        model = Run(folder).pick("best")
        return parse_target("onnx").build(model, threads), model.encoding, model.task
    opened = Bundle.open(folder)
    return open_runner(opened, threads), opened.encoding, opened.task
