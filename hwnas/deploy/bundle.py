"""From a model to something that runs: a runner in this process, or a folder to take elsewhere."""

import json
import shutil
from dataclasses import asdict
from importlib import resources
from os import PathLike
from pathlib import Path
from string import Template
from typing import Any

import hwnas.runtime
from hwnas.core.model import Model
from hwnas.deploy.interpreted import InterpretedRunner
from hwnas.deploy.placing import staged
from hwnas.deploy.targets import Target, parse_target
from hwnas.runtime.bundle import FORMAT, MANIFEST, MODEL_FILE, Bundle, checksum, sealed
from hwnas.runtime.errors import InputError
from hwnas.runtime.graph import GraphData
from hwnas.runtime.runner import Runner

_COPIED_RUNTIME = "hwnas_runtime"
_READING = """
# These are needed only to read and write files.
charset-normalizer
duckdb
networkx
openpyxl
pandas
pyarrow
# For SMILES, add rdkit.
"""


def compile(model: Model, target: str = "onnx", threads: int = 1) -> Runner:
    """The model, ready to run in this process: ``runner(runner.prepare(x, edge_index))``."""
    return parse_target(target).build(checked(model), threads)


def export(
    model: Model,
    target: str = "onnx",
    out: str | PathLike[str] = "deploy",
    *,
    accelerator: dict[str, Any] | None = None,
    graph: GraphData | None = None,
    record: dict[str, Any] | None = None,
) -> Path:
    """Write a bundle, and return its folder. An earlier bundle there is replaced, and other files are kept.

    Args:
        accelerator: An FPGA target's genes. Those left out are chosen for `graph`.
        graph: The graph that an accelerator is sized for. The bundle holds its size, never its contents.
        record: The figures to keep in the manifest. A model picked from a run brings all three.
    """
    record = record or getattr(checked(model), "record", None)
    graph = getattr(graph, "graph", graph) or getattr(model, "timed_graph", None)
    parsed = _deployed(parse_target(target), record)
    backend = parsed.backend() if parsed.kind == "measured" else None
    with staged(Path(out)) as folder:
        (folder / MODEL_FILE).write_bytes(model.to_bytes())
        if backend:
            settings = backend.write(model, folder, parsed.device)
            model_files = _files(folder)
            _write_script(folder, backend.RUNNER, backend.PACKAGES)
        else:
            from hwnas.deploy.fpga.bundle import write, write_scripts

            accelerator = accelerator or (record or {}).get("accelerators", {}).get(parsed.name)
            settings = write(model, folder, parsed.device, accelerator, graph)
            model_files = _files(folder)
            write_scripts(folder, settings)
            _copy_runtime(folder)
            _write_script(folder, InterpretedRunner, ())
        manifest = {
            "hwnas_bundle": FORMAT,
            "target": parsed.name,
            "device": parsed.device if backend else "cpu",
            "task": asdict(model.task),
            "reads": asdict(model.reads),
            "val": model.val,
            "test": model.test,
            "record": record,
            "timed_graph": graph and _size(graph),
            "settings": settings,
            "model_files": model_files,
            "sha256": {name: checksum(folder / name) for name in _files(folder)},
            "encoding": model.encoding.to_json(),
        }
        # Through JSON first, so that the checksum is of what a reader will see.
        (folder / MANIFEST).write_text(json.dumps(sealed(json.loads(json.dumps(manifest))), indent=1))
    return Path(out)


def read_model(bundle: Bundle) -> Model:
    return Model.read(bundle.folder / MODEL_FILE)


def checked(model: Model) -> Model:
    if not isinstance(model, Model):
        raise InputError(
            f"expected a trained hwnas model, not {type(model).__name__}; "
            "run.pick, hwnas.train and hwnas.from_pyg each return one"
        )
    return model


def _deployed(target: Target, record: dict[str, Any] | None) -> Target:
    """A device file stands for the target that it was calibrated on."""
    if target.kind != "predicted":
        return target
    from hwnas.deploy.prediction import read_device

    predicted = (record or {}).get("costs", {}).get(target.name)
    return parse_target(predicted["target"] if predicted else read_device(Path(target.name)).target)


def _write_script(folder: Path, runner: type[Runner], packages: tuple[str, ...]) -> None:
    module, package = runner.__module__, hwnas.runtime.__name__
    needed = ["# For Python 3.14.", "numpy>=2", "scipy>=1.14", *packages]
    if module.startswith(f"{package}."):
        module, package = module.replace(package, _COPIED_RUNTIME), _COPIED_RUNTIME
        _copy_runtime(folder)
    else:
        needed.insert(0, "# predict.py needs hwnas itself, installed as its README says.")
    template = Template((resources.files("hwnas.deploy") / "predict.py.in").read_text())
    script = template.substitute(package=package, runner_module=module, runner=runner.__name__)
    (folder / "predict.py").write_text(script)
    (folder / "requirements.txt").write_text("\n".join([*needed, _READING]))


def _copy_runtime(folder: Path) -> None:
    source = Path(hwnas.runtime.__file__).parent
    for path in source.rglob("*.py"):
        copy = folder / _COPIED_RUNTIME / path.relative_to(source)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, copy)


def _files(folder: Path) -> list[str]:
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


def _size(graph: GraphData) -> dict[str, int]:
    pairs = 0 if graph.pairs is None else graph.pairs.shape[1]
    return {"nodes": graph.nodes, "edges": graph.edges, "graphs": graph.graphs, "pairs": pairs}
