"""The config's tables for building and validating."""

import re
from abc import abstractmethod
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema, model_validator

from syncer.config.values import (
    SUPPORTED_GPUS,
    Branch,
    Gpu,
    Table,
    inner_path,
    lower,
    regular_expression,
)
from syncer.phrases import assignments

BUILD = "build"
"""The name under which a failed build is reported."""

_HOUR = 3600


def _name(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,39}", name := text.lower()) or name == BUILD:
        raise ValueError(f"name it with up to 40 letters, digits, - and _, and not `{BUILD}`")
    return name


def _argv(words: tuple[str, ...]) -> tuple[str, ...]:
    if not words or not words[0] or any("\0" in word for word in words):
        raise ValueError('write a program and its arguments, such as ["ninja", "llc"]')
    return words


def _llc_flag(text: str) -> str:
    if not re.fullmatch(r"-[!-~]+", text):
        raise ValueError('write each flag as one word, such as "-O0" or "-mattr=+xnack"')
    if re.fullmatch(r"--?(o|mcpu|mtriple|march|filetype)(=.*)?", text):
        raise ValueError("syncer sets the output and the target itself. List the GPUs in `gpus`")
    return text


def _pattern(text: str) -> str:
    regular_expression(text)
    if re.search(text, "") or re.search(text, "\n"):
        raise ValueError("it matches empty output, so it would check nothing")
    return text


def web_address(text: str) -> str:
    if not re.fullmatch(r"https?://[\w.:\[\]-]+(/[\w./~%-]*)?", text, re.ASCII):
        raise ValueError("write it as https://host/path, without credentials")
    return text.rstrip("/")


def _job_path(text: str) -> str:
    """`MLIR/mlir`, also from `job/MLIR/job/mlir/` as in its URL."""
    parts = [part for part in text.split("/") if part]
    if not parts or "://" in text or {".", ".."} & set(parts):
        raise ValueError("write the job's folders and name, such as MLIR/mlir")
    return "/".join(parts[1::2] if set(parts[::2]) == {"job"} and len(parts) % 2 == 0 else parts)


def _as_text(value: object) -> object:
    return str(value).lower() if isinstance(value, bool) else value


def _with_kinds(tables: Any) -> Any:
    """The validators' tables, each with its `kind`, which is its name unless it says otherwise."""
    if not isinstance(tables, dict):
        return tables
    return {
        name: {**table, "kind": lower(table.get("kind", name))}
        if isinstance(table, dict)
        else table
        for name, table in tables.items()
    }


Name = Annotated[str, AfterValidator(_name)]
Argv = Annotated[tuple[str, ...], AfterValidator(_argv)]
Pattern = Annotated[str, AfterValidator(_pattern)]
LevelName = Annotated[Literal["compiled", "emulated", "gpu"], BeforeValidator(lower)]
Seconds = Annotated[float, Field(gt=0, le=30 * 24 * _HOUR)]
Jobs = Annotated[int, Field(ge=1, le=1024)]
_SCALAR = WithJsonSchema({"type": ["string", "number", "boolean"]})
Parameters = dict[str, Annotated[str, BeforeValidator(_as_text), _SCALAR]]


class ValidateTable(Table):
    """[validate]: the GPUs, the default validators, and the level that they must reach."""

    gpus: tuple[Gpu, ...] = Field(SUPPORTED_GPUS, min_length=1)
    validators: tuple[Name, ...] = ()
    require: LevelName = "compiled"
    toolchain: str | None = None
    timeout: Seconds = 120
    launch_timeout: Seconds = _HOUR
    jobs: Jobs | None = None


class RecipeTable(Table):
    """The commands of a build, and those that tell whether a machine can run it."""

    commands: tuple[Argv, ...] = Field(min_length=1)
    needs: tuple[Argv, ...] = ()
    timeout: Seconds = 12 * _HOUR


class BuildTable(RecipeTable):
    """[build]: the recipe that makes a commit's tools."""

    directory: str | None = None


class KnownFailureTable(Table):
    """[[known_failure]]: a case that is expected to fail."""

    case: str = Field(min_length=1)
    reason: str = Field(min_length=1)
    gpus: tuple[Gpu, ...] = ()
    validator: Name | None = None
    level: LevelName | None = None


class LocalTable(Table):
    """A validator that runs its jobs from this machine."""

    gpus: tuple[Gpu, ...] = ()
    timeout: Seconds | None = None
    jobs: Jobs | None = None


class CasesTable(LocalTable):
    """A validator that takes lists of convolution cases."""

    cases: tuple[str, ...]


class ConvTable(CasesTable):
    """The built-in convolution suite."""

    kind: Literal["conv"] = "conv"
    cases: tuple[str, ...] = ("builtin",)


class SweepTable(LocalTable):
    """Seeded random cases of the built-in suite."""

    kind: Literal["sweep"] = "sweep"
    seconds: Seconds = 60
    seed: Annotated[int, Field(ge=0)] = 1


class IrTable(LocalTable):
    """The fork's own IR files."""

    kind: Literal["ir"] = "ir"
    files: tuple[Annotated[str, Field(pattern=r"^[^\x00]+$")], ...] = Field(min_length=1)
    flags: tuple[Annotated[str, AfterValidator(_llc_flag)], ...] = ()


class CompilerTable(CasesTable):
    """Cases that a project's own compiler turns into kernels."""

    cases: tuple[str, ...] = ("compilers",)
    build: RecipeTable | None = None


class MlirTable(CompilerTable):
    """Cases that mlir-opt and mlir-translate lower from linalg."""

    kind: Literal["mlir"] = "mlir"
    only_for: tuple[Annotated[str, Field(min_length=1)], ...] = ()


class IreeTable(CompilerTable):
    """Cases that iree-compile compiles."""

    kind: Literal["iree"] = "iree"


class TritonTable(CompilerTable):
    """Cases that Triton compiles."""

    kind: Literal["triton"] = "triton"


class RocmlirTable(CompilerTable):
    """Cases and sweeps that run through rocMLIR's tools."""

    kind: Literal["rocmlir"] = "rocmlir"
    cases: tuple[str, ...] = ("quick",)
    flags: tuple[str, ...] = ()
    sweeps: tuple[Annotated[str, Field(pattern=r"^\w+$")], ...] = ()
    sweep_timeout: Seconds = 48 * _HOUR


class LitTable(Table):
    """The lit tests that a branch changes, and those of what the fork ships or below `paths`."""

    kind: Literal["lit"] = "lit"
    paths: tuple[Annotated[str, AfterValidator(inner_path)], ...] | None = None
    timeout: Seconds = 600
    jobs: Jobs | None = None


class CommandTable(LocalTable):
    """Any program, with a way to tell that it checked something."""

    kind: Literal["command"] = "command"
    run: Argv
    pattern: Pattern | None = None
    junit: str | None = None
    level: LevelName = "compiled"
    timeout: Seconds | None = _HOUR

    def mentions(self, placeholder: str) -> bool:
        return any(f"{{{placeholder}}}" in word for word in self.run)

    @model_validator(mode="after")
    def _checks_something(self) -> Self:
        if not (self.pattern or self.junit or self.mentions("junit")):
            raise ValueError(
                "exit status 0 does not show that anything was checked. Add a `pattern` that "
                "the output must match, or have it write a JUnit file to {junit}"
            )
        return self


class RemoteTable(Table):
    """A validator that runs on a CI service: all that is known of it without asking the service."""

    kind: str
    gpus: tuple[Gpu, ...] = ()
    poll: float = Field(30, gt=0, le=_HOUR)
    unattended: bool = True

    permissions: ClassVar[tuple[str, ...]] = ()
    """What a workflow's token needs in order to start a run, besides writing statuses."""
    reruns_in_place: ClassVar[bool] = False
    """Whether a run that has failed can be run again under the same URL."""

    @property
    @abstractmethod
    def run_settings(self) -> list[object]:
        """The values that make one run no substitute for another."""

    @property
    def needs_pull(self) -> bool:
        """Whether a run can start only once the commit has a PR."""
        return False

    @property
    def variables(self) -> tuple[str, ...]:
        """The environment variables that a run needs, besides GitHub's token."""
        return ()

    @property
    def side_effects(self) -> str:
        """What a run does to the fork's own CI, in sentences that follow the validator's name."""
        return ""

    def covered(self, gpus: Sequence[str]) -> list[str]:
        """Those of these GPUs that a run may be credited with."""
        return sorted(set(gpus) & set(self.gpus or gpus))


class ActionsTable(RemoteTable):
    """A GitHub Actions workflow."""

    kind: Literal["actions"] = "actions"
    workflow: str = Field("syncer-validate.yml", pattern=r"^[\w.-]+\.ya?ml$")
    ref: Branch | None = None
    shards: int = Field(1, ge=1, le=256)
    inputs: Parameters = Field(default_factory=dict)

    permissions = ("actions: write",)
    reruns_in_place = True

    @property
    def run_settings(self) -> list[object]:
        return [self.workflow, self.shards, self.inputs]


class JenkinsTable(RemoteTable):
    """A Jenkins job."""

    kind: Literal["jenkins"] = "jenkins"
    url: Annotated[str, AfterValidator(web_address)] | None = None
    job: Annotated[str, AfterValidator(_job_path)]
    multibranch: Annotated[Literal["pr", "branch"], BeforeValidator(lower)] | None = None
    parameters: Parameters = Field(default_factory=dict)
    restore: Parameters = Field(default_factory=dict)
    disable: dict[Gpu, str] = Field(default_factory=dict)
    evidence: Pattern | None = None
    level: LevelName = "gpu"

    @property
    def run_settings(self) -> list[object]:
        return [self.job, self.multibranch, self.parameters, self.disable]

    @property
    def needs_pull(self) -> bool:
        return self.multibranch == "pr"

    @property
    def variables(self) -> tuple[str, ...]:
        return ("JENKINS_USER", "JENKINS_TOKEN", *(() if self.url else ("JENKINS_URL",)))

    @property
    def side_effects(self) -> str:
        if not (self.multibranch and self.parameters):
            return ""
        remedy = (
            f"If so, syncer starts a build with {assignments(self.restore)} when it collects "
            "the result."
            if self.restore
            else "Start a build with the usual values afterwards."
        )
        return (
            f"runs in the Jenkins job that builds each push, with {assignments(self.parameters)}. "
            "It replaces the ordinary build's status, and the job may keep those values for later "
            f"pushes. {remedy}"
        )

    def covered(self, gpus: Sequence[str]) -> list[str]:
        """Any GPU with `evidence`, since a log may show more than those that it must."""
        return sorted(set(gpus)) if self.evidence else super().covered(gpus)

    @property
    def is_told_the_commit(self) -> bool:
        return any("{commit}" in value for value in self.parameters.values())

    @model_validator(mode="after")
    def _can_be_credited(self) -> Self:
        if not (self.gpus or self.evidence):
            raise ValueError(
                "a green build does not say which GPUs it ran on. List those that it always "
                "covers in `gpus`, or give an `evidence` pattern that finds them in its log"
            )
        if self.evidence and re.compile(self.evidence).groups != 1:
            raise ValueError("`evidence` needs exactly one group, around the GPU's name")
        if self.restore and not self.multibranch:
            raise ValueError("`restore` is for a multibranch job. Set `multibranch`, or remove it")
        if not (self.multibranch or self.is_told_the_commit):
            raise ValueError(
                'the job must be told what to build. Set multibranch = "pr" or "branch", or give '
                'it a parameter such as COMMIT = "{commit}"'
            )
        return self


ValidatorTable = (
    ConvTable
    | LitTable
    | SweepTable
    | MlirTable
    | IreeTable
    | TritonTable
    | RocmlirTable
    | IrTable
    | CommandTable
    | ActionsTable
    | JenkinsTable
)
Validators = Annotated[
    dict[Name, Annotated[ValidatorTable, Field(discriminator="kind")]], BeforeValidator(_with_kinds)
]

KINDS: dict[str, type[ValidatorTable]] = {
    table.model_fields["kind"].default: table for table in get_args(ValidatorTable)
}
BUILT_IN = {
    kind: KINDS[kind] for kind in ("conv", "lit", "sweep", "mlir", "iree", "triton", "rocmlir")
}
"""The validators that can be named without a table."""
