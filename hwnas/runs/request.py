"""What a search is asked to do, from its keywords and its config file."""

import tomllib
from os import PathLike
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from hwnas.core.design import refusal
from hwnas.runs.workers import MAX_WORKERS
from hwnas.runtime.errors import InputError, known
from hwnas.strategies.base import COST_WEIGHT

RECIPES = {path.stem: path for path in sorted((Path(__file__).parent / "recipes").glob("*.toml"))}
Several = Annotated[
    tuple[str, ...], BeforeValidator(lambda given: [given] if isinstance(given, str) else given)
]


class Request(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    targets: Several | None = None
    budget: str | float | None = None
    trials: int | None = Field(default=None, ge=1)
    limits: Several = ()
    objectives: Several = ()
    pins: dict[str, Any] = {}
    space: str | dict[str, Any] | None = None
    strategy: str | type = "surrogate"
    estimator: str = "full"
    cost_weight: float = Field(default=COST_WEIGHT, ge=0, allow_inf_nan=False)
    presets: bool = True
    tunes_training: bool = True
    seed: int = Field(default=0, ge=0)
    threads: int = Field(default=1, ge=1)
    batch: int = Field(default=1, ge=1)
    device: str = "cpu"
    workers: int | None = Field(default=None, ge=1, le=MAX_WORKERS)
    ray: str | None = None
    memory: str | float | None = None
    feature_steps: Several = ()
    fixed_graph: bool = False

    @classmethod
    def of(cls, config: str | PathLike[str] | None, **keywords: Any) -> Request:
        """Keywords that are not None take the place of the config's."""
        given = {name: value for name, value in keywords.items() if value is not None}
        try:
            return cls.model_validate(({} if config is None else _read(_config_path(config))) | given)
        except ValidationError as error:
            raise refusal(error) from error


def _config_path(config: str | PathLike[str]) -> Path:
    """A bare name that is no file's is a recipe's."""
    path = Path(config)
    if path.is_file() or path.suffix or path.parent.name:
        return path
    return RECIPES[known("recipe", path.name.lower(), RECIPES)]


def _read(path: Path) -> dict[str, Any]:
    try:
        content = tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read the config {path}: {error.strerror}") from error
    except ValueError as error:
        raise InputError(f"the config {path} is not TOML in UTF-8: {error}") from error
    return {known(f"key in {path.name},", key, Request.model_fields): value for key, value in content.items()}
