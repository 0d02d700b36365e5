"""Writes an FPGA bundle's files."""

import json
import shutil
from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np

import hwnas_accelerators.host
from hwnas.core.interpreter import trace
from hwnas.core.model import Model
from hwnas.deploy.contracts import Goals
from hwnas.deploy.fpga.costs import FpgaCosts
from hwnas.deploy.fpga.deployed import Deployed
from hwnas.deploy.fpga.lowering import lower
from hwnas.deploy.fpga.verifying import VERILOG, verify
from hwnas.deploy.synthetic import graph_for, random_graph
from hwnas.runtime.errors import missing_extra
from hwnas.runtime.graph import GraphData
from hwnas_accelerators.boards import Board
from hwnas_accelerators.host.genes import Accelerator
from hwnas_accelerators.host.isa import REGISTERS
from hwnas_accelerators.tools.simulation import FLAGS, TESTBENCH

__all__ = ["verify", "write", "write_scripts"]

_DRIVER_PACKAGE = "hwnas_engine"
_RENAMED = {
    "hwnas.runtime": "hwnas_runtime",
    "hwnas.deploy.fpga": _DRIVER_PACKAGE,
    "hwnas_accelerators.host": _DRIVER_PACKAGE,
}
_UNKNOWN_GRAPH = {"nodes": 2000, "edges": 8000, "graphs": 80, "pairs": 2000}
_EXAMPLE_FEATURES = 4  # stored in each row; so few that no accumulator overflows


def write(
    model: Model, folder: Path, board: str, pins: Mapping[str, Any] | None, graph: GraphData | None
) -> dict[str, Any]:
    """The Verilog, the model's integers and a self-test. Genes that are not pinned are chosen for `graph`."""
    to_verilog = _generator()
    if graph is None:
        graph, pins = graph_for(model, _UNKNOWN_GRAPH), {"accumulator_bits": 32, **(pins or {})}
    costs = FpgaCosts(board, graph, pins)
    genes = Accelerator.from_json(costs.costs(model, Goals())[0].accelerator or {})
    deployed = Deployed(*lower(model), genes, costs.board.memory_mb)
    (folder / VERILOG).write_text(to_verilog(genes))
    return deployed.save(folder) | {
        "board": costs.board.model_dump(),
        "batch": graph.graphs,
        "example": _write_example(model, deployed, folder / "example"),
    }


def write_scripts(folder: Path, settings: Mapping[str, Any]) -> None:
    """The files that a user may edit."""
    board, here = Board.model_validate(settings["board"]), resources.files("hwnas.deploy.fpga")
    values = settings["example"] | {
        "verilator_flags": " ".join(FLAGS),
        "part": board.part,
        "period_ns": round(1000 / board.clock_mhz, 3),
        "latency": board.memory_latency_cycles,
        "bytes_per_cycle": board.bytes_per_cycle,
        "registers": "\n".join(
            f"| `0x{offset:02X}` | `{name}` | {access} | {meaning} |"
            for name, (offset, access, meaning) in REGISTERS.items()
        ),
    }
    for name in ("driver.py", "Makefile", "registers.md", *["vivado.tcl"] * (board.family != "ecp5")):
        text = (here / "templates" / f"{name}.in").read_text()
        for key, value in values.items():
            text = text.replace(f"@{key}@", str(value))
        (folder / name).write_text(text)
    for path in TESTBENCH:
        shutil.copyfile(path, folder / path.name)
    (folder / _DRIVER_PACKAGE).mkdir()
    sources = Path(hwnas_accelerators.host.__file__).parent.glob("*.py")
    for source in (*sources, here / "host.py", here / "deployed.py"):
        text = source.read_text()
        for old, new in _RENAMED.items():
            text = text.replace(f"from {old}.", f"from {new}.")
        (folder / _DRIVER_PACKAGE / source.name).write_text(text)


def _generator() -> Any:
    try:
        from hwnas_accelerators.rtl.engine import to_verilog
    except ModuleNotFoundError as error:
        raise missing_extra("writing Verilog", "rtl") from error
    return to_verilog


def _write_example(model: Model, deployed: Deployed, folder: Path) -> dict[str, int]:
    """A random graph, so that the bundle holds nothing of the user's. It fills whole slices."""
    pes, reads = deployed.genes.pes, model.reads
    graph = random_graph(
        np.random.default_rng(0),
        reads,
        nodes=6 * pes,
        edges=18 * pes,
        graphs=pes if model.task.level == "graph" else None,
        pairs=2 * pes,
        density=min(_EXAMPLE_FEATURES / reads.features, 1),
        skew=0.5,
    )
    image = deployed.compile(graph)
    codes = trace(model.stages, graph)[deployed.work.layers[-1].name]
    folder.mkdir()
    (folder / "memory.bin").write_bytes(image.data)
    (folder / "expected.bin").write_bytes(image.stored(np.asarray(codes)))
    (folder / "program.jsonl").write_text("".join(f"{json.dumps(each)}\n" for each in image.instructions))
    return image.registers | {"output_start": image.output.start, "output_end": image.output.stop}
