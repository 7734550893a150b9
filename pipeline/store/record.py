"""The content of run.json."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, PlainSerializer

from pipeline.config.facts import Facts
from pipeline.config.options import checked, spec_from, values_of
from pipeline.config.schema import Spec, Values
from pipeline.data.manifest import DataSummary
from pipeline.migration.record import FORMAT
from pipeline.networks.candidate import Stored
from profiling.images import ImageSize

STAGES = "search", "retrain", "export", "profile", "report"


def _as_spec(value: Spec | Values) -> Spec:
    return value if isinstance(value, Spec) else spec_from(checked(value))


class JobRecord(BaseModel):
    """A piece of cached work. Work that is set aside keeps a copy of this beside its files."""

    format: int = FORMAT
    inputs: Values
    done: bool = False
    seconds: float = 0.0
    outputs: dict[str, str] = {}
    """The hash of each file that the job wrote, by its path in the run."""


class StageRecord(BaseModel):
    state: Literal["pending", "running", "done"] = "pending"
    seconds: float = 0.0


class EarlierRun(BaseModel):
    """The run that was given as --from."""

    name: str
    classes: list[str]
    model: str
    """The name of the file that it shipped, of which this run keeps a copy."""
    model_sha256: str
    input_size: ImageSize
    network: Stored | None = None
    """Its network, if this run continues from its weights."""
    shaping: Values = {}
    """The settings that shape a network. The weights are used only while these are unchanged."""
    steps_to_shorten: int | None = None
    """The length of a full training, unless the user gave a length with --from."""
    baselines: tuple[str, ...] = ()
    """The baselines that this run leaves out, and that a new search from it would have."""


class RunRecord(BaseModel):
    format: int = FORMAT
    settings: Annotated[Spec, BeforeValidator(_as_spec), PlainSerializer(values_of)]
    """The spec, which `given` and `facts` resolved to."""
    given: Annotated[Values, BeforeValidator(checked)]
    facts: Facts
    genotype: Stored | None
    """A copy of the genotype that the user gave, since its file may be deleted."""
    target_sha256: str | None
    earlier: EarlierRun | None = None
    warnings: list[str] = []
    data: DataSummary
    manifest_sha256: str | None = None
    versions: dict[str, str] = {}
    machine: dict[str, Any] = {}
    stages: dict[str, StageRecord] = {name: StageRecord() for name in STAGES}
    models: list[str] = []
    """The searched model and the baselines that were built, in order."""
    jobs: dict[str, JobRecord] = {}

    @property
    def carried(self) -> Stored | None:
        """The earlier run's network, if this run continues from its weights."""
        shaping = self.earlier.shaping.items() if self.earlier else ()
        is_the_same = all(getattr(self.settings, key) == value for key, value in shaping)
        return self.earlier.network if self.earlier and is_the_same else None
