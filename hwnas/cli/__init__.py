"""The command line. Commands import their libraries when they run, so that help is instant."""

import sys
from importlib import import_module

import typer

_COMMANDS = (
    "search",
    "fit",
    "front",
    "report",
    "compare",
    "export",
    "predict",
    "retrain",
    "info",
    "profile",
    "verify",
    "targets",
    "calibrate",
)


def make_app() -> typer.Typer:
    app = typer.Typer(
        help="Search a GNN's architecture, bit-widths and FPGA accelerator together, and deploy the result.",
        no_args_is_help=True,
        pretty_exceptions_enable=False,
    )
    for name in _COMMANDS:
        app.command()(getattr(import_module(f"hwnas.cli.{name}"), name))
    return app


def main() -> None:
    """Exit status: 0 done, 2 bad input, 1 anything else."""
    from hwnas.runtime.errors import InputError

    try:
        make_app()(prog_name="hwnas")
    except (InputError, OSError) as error:
        typer.echo(f"error: {error}", err=True)
        sys.exit(2 if isinstance(error, InputError) else 1)
