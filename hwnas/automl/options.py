"""What a `fit` is asked to do, beside what a search is."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from hwnas.core.design import refusal
from hwnas.runs.request import Several
from hwnas.runtime.errors import known

STAGES = ("features", "architecture", "tuning", "ensemble")
MAX_FOLDS = 100


class Options(BaseModel):
    """A run resumes only with the same."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    stages: Several = STAGES
    feature_steps: Several | None = None  # the ones to try; by default all that suit the data
    fixed_graph: bool = False
    tuner: Literal["tpe", "cmaes", "random"] = "tpe"
    transfer: bool = False
    ensemble: Literal["auto", "vote", "greedy", "linear", "boosting"] = "auto"
    folds: int | None = Field(default=None, ge=2, le=MAX_FOLDS)

    @classmethod
    def of(cls, **keywords: Any) -> Options:
        try:
            options = cls.model_validate(
                {name: value for name, value in keywords.items() if value is not None}
            )
        except ValidationError as error:
            raise refusal(error) from error
        for stage in options.stages:
            known("stage", stage, STAGES)
        return options
