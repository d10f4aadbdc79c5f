"""From the command line and the config to validators, GPUs and a toolchain, and back again."""

import os
import re
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from syncer.config.validators import (
    BUILD,
    CasesTable,
    CommandTable,
    CompilerTable,
    ConvTable,
    IreeTable,
    IrTable,
    LitTable,
    MlirTable,
    RemoteTable,
    RocmlirTable,
    SweepTable,
    TritonTable,
)
from syncer.config.values import gpu_name
from syncer.conv.cases.case import ConvCase
from syncer.conv.cases.files import read_cases
from syncer.errors import UsageError
from syncer.fork.advice import advised
from syncer.fork.fork import Fork
from syncer.git.objects import ObjectId, short
from syncer.globs import Globs
from syncer.validate.branch import BranchChanges, upstream_path
from syncer.validate.results import MAX_SHARDS, Level, Result, Shard, Status, grouped
from syncer.validate.toolchain import (
    GENERATOR,
    IREE,
    LLC,
    LLVMLITE,
    TRITON,
    Toolchain,
    installed_toolchain,
    named_toolchain,
)
from syncer.validate.validator import Job, Validator
from syncer.validate.validators.command import CommandValidator
from syncer.validate.validators.compilers import COMPILER_VALIDATORS
from syncer.validate.validators.conv.sweep import SweepValidator
from syncer.validate.validators.conv.validator import ConvValidator
from syncer.validate.validators.ir_files import IrValidator
from syncer.validate.validators.lit.validator import LitValidator
from syncer.validate.validators.rocmlir.validator import RocmlirValidator

_COMPILERS = {GENERATOR: "rocmlir", IREE: "iree", TRITON: "triton"}
"""A toolchain that is named and has one of these tools is meant to run that kind of validator."""
_WHEELS = {"iree": IREE, "triton": TRITON}


@dataclass(frozen=True)
class ValidateRequest:
    """What the command line adds to the config."""

    toolchain: Toolchain | None = None
    arches: Sequence[str] = ()
    validators: Sequence[str] = ()
    cases: Sequence[ConvCase] = ()
    required: Level | None = None
    shard: Shard | None = None
    at_once: int | None = None
    local: bool = False
    fresh: bool = False
    wait: bool = True
    seed: int | None = None
    quick: bool = False


def gpu_names(arches: Sequence[str]) -> tuple[str, ...]:
    try:
        return tuple(dict.fromkeys(gpu_name(word) for word in _words(arches)))
    except ValueError as error:
        raise UsageError(f"--arch: {error}.") from None


def parse_shard(text: str) -> Shard:
    found = re.fullmatch(r"\s*([0-9]{1,4})\s*/\s*([0-9]{1,4})\s*", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]) <= MAX_SHARDS:
        raise UsageError(f"Write --shard as I/N, such as 2/4, where 1 <= I <= N <= {MAX_SHARDS}.")
    return Shard(int(found[1]), int(found[2]))


def jobs_of_shard(jobs: Sequence[Job], shard: Shard) -> list[Job]:
    """A shard's jobs. A GPU's cases are divided alike, whichever other GPUs are asked for."""
    mine = {
        job
        for gpu, own in grouped(jobs, lambda job: job.arch or "").items()
        for place, job in enumerate(own, zlib.crc32(gpu.encode()))
        if place % shard.count == shard.index - 1
    }
    return [job for job in jobs if job in mine]


def jobs_at_once(fork: Fork, request: ValidateRequest) -> int:
    return request.at_once or fork.config.validation.jobs or os.cpu_count() or 1


def choose_validators(fork: Fork, request: ValidateRequest) -> list[str]:
    """The names of the validators to run."""
    tables = fork.config.all_validators
    named = [word.lower() for word in _words(request.validators)]
    if unknown := [name for name in named if name not in tables]:
        raise UsageError(
            f"There is no validator '{unknown[0]}'. Choose from {', '.join(tables)}, "
            f"or add [validator.{unknown[0]}] to the config."
        )
    names = list(dict.fromkeys(named or fork.config.default_validators))
    remote = [name for name in names if isinstance(tables[name], RemoteTable)]
    if request.cases:
        takers = [name for name in names if isinstance(tables[name], CasesTable)]
        if named and takers != names:
            other = next(name for name in names if name not in takers)
            raise UsageError(
                f"{other} does not take --case or --cases. Name only validators that do: conv, "
                "mlir, iree, triton and rocmlir."
            )
        if not named:
            # A user's case is meant for the fork's own compiler, even one that is no default.
            own = (n for n, t in fork.config.validator.items() if isinstance(t, CompilerTable))
            names = list(dict.fromkeys([*(takers or ["conv"]), *own]))
    elif remote and (request.local or request.shard or fork.repo.offline):
        if named:
            raise UsageError(
                f"{remote[0]} runs elsewhere, so it cannot go with --local, --offline, --shard, "
                "--against or bisect. Run it by itself."
            )
        names = _local(fork, names)
    elif request.toolchain and not named:
        names = _local(fork, names)
    if request.toolchain and not named and (request.cases or LLC not in request.toolchain.tools):
        kinds = {tables[name].kind for name in names}
        found = (kind for tool, kind in _COMPILERS.items() if tool in request.toolchain.tools)
        names += [kind for kind in found if kind not in kinds]
    if request.seed is not None and not any(isinstance(tables[n], SweepTable) for n in names):
        raise UsageError("Only a sweep takes --seed. Add --validator sweep.")
    return names


def make_validators(
    fork: Fork,
    request: ValidateRequest,
    names: Sequence[str],
    commit: ObjectId,
    changes: BranchChanges,
) -> list[Validator]:
    """The validators of these names, for a commit that makes these changes."""
    return [_make(fork, request, name, commit, changes) for name in names]


def without_jobs(
    fork: Fork, planned: Mapping[Validator, Sequence[Job]], gpus: Sequence[str], named: bool = False
) -> list[Result]:
    """A result for each validator that should have had something to run, and has not."""
    detail = "none of its cases is for these GPUs, or it needs a GPU that is not here"
    results = []
    for validator, jobs in planned.items():
        own = getattr(fork.config.all_validators[validator.name], "gpus", ())
        is_for_other_gpus = own and set(own).isdisjoint(gpus) and not named
        if not (jobs or is_for_other_gpus or validator.may_have_no_jobs):
            name = validator.name
            results.append(Result(name, None, name, Status.NOT_RUN, detail=detail))
    return results


def choose_toolchain(
    fork: Fork, request: ValidateRequest, validators: Sequence[Validator], gpus: Sequence[str]
) -> Toolchain | None:
    """The toolchain to test. None if the config's build is to make it, or none is needed."""
    if request.toolchain:
        return request.toolchain
    if name := fork.config.validation.toolchain:
        return named_toolchain(name, fork.config_path.parent)
    needed = {v.tool for v in validators if v.tool and not v.own_build}
    return None if fork.config.build or not needed else installed_toolchain(needed, gpus)


def typed_toolchain(fork: Fork, name: str, typed_in: Path) -> Toolchain:
    """The toolchain that a typed name stands for: from that directory, or else from the fork's."""
    return named_toolchain(name, typed_in if (typed_in / name).exists() else fork.repo.root)


def built_in_validator(fork: Fork, request: ValidateRequest) -> Validator:
    """The validator `conv`, even if the config has given that name to another kind."""
    table = fork.config.all_validators["conv"]
    return _conv_validator(
        fork, request, "conv", table if isinstance(table, ConvTable) else ConvTable()
    )


def _local(fork: Fork, names: Sequence[str]) -> list[str]:
    """The local ones of these validators. With none, the config's other tables, or `conv`.

    If the config asks only for remote runs, this call is one of those runs.
    """
    tables = fork.config.all_validators
    choices = (names, fork.config.validator, ["conv"])
    return next(
        filter(None, ([n for n in c if not isinstance(tables[n], RemoteTable)] for c in choices))
    )


def _make(
    fork: Fork, request: ValidateRequest, name: str, commit: ObjectId, changes: BranchChanges
) -> Validator:
    limit, config_dir = fork.config.validation.timeout, fork.config_path.parent
    at_once = jobs_at_once(fork, request)
    match table := fork.config.all_validators[name]:
        case ConvTable():
            return _conv_validator(fork, request, name, table)
        case LitTable():
            return LitValidator(name, table, fork, commit, changes, at_once)
        case MlirTable() | IreeTable() | TritonTable():
            cases, shipped = _cases(request, table, config_dir)
            # `only_for` spares a build, which cases for a toolchain of the user's do not need.
            is_asked_for = request.validators or (request.cases and request.toolchain)
            if isinstance(table, MlirTable) and not is_asked_for:
                cases = cases if _changes_any(fork, changes, table.only_for) else []
            return COMPILER_VALIDATORS[table.kind](name, table, cases, limit, at_once, shipped)
        case SweepTable():
            seed = table.seed if request.seed is None else request.seed
            return SweepValidator(name, table.model_copy(update={"seed": seed}), limit, at_once)
        case IrTable():
            return IrValidator(name, table, config_dir, fork.config.validation.gpus, limit)
        case RocmlirTable():
            cases = list(request.cases) or read_cases(table.cases, config_dir)
            own = table.model_copy(update={"sweeps": ()}) if request.cases else table
            return RocmlirValidator(name, own, cases, limit, at_once)
        case CommandTable():
            return CommandValidator(name, table, config_dir)
        case RemoteTable():
            # This loads `requests`, which is slow.
            from syncer.validate.validators.remote.validator import RemoteValidator

            return RemoteValidator(
                name, table, fork, request.wait, request.fresh, named=gpu_names(request.arches)
            )


def _conv_validator(fork: Fork, request: ValidateRequest, name: str, table: ConvTable) -> Validator:
    cases, shipped = _cases(request, table, fork.config_path.parent)
    limit, at_once = fork.config.validation.timeout, jobs_at_once(fork, request)
    return ConvValidator(name, table, cases, limit, at_once, shipped)


def _cases(
    request: ValidateRequest, table: CasesTable, config_dir: Path
) -> tuple[list[ConvCase], set[ConvCase]]:
    """A validator's cases, and those among them that the user did not name, and may inherit."""
    if request.cases:
        return list(request.cases), set()
    is_default = {name: name.lower() in ("builtin", "compilers") for name in table.cases}
    shipped = read_cases([name for name in table.cases if is_default[name]], config_dir)
    named = read_cases([name for name in table.cases if not is_default[name]], config_dir)
    return list(dict.fromkeys([*shipped, *named])), set(shipped) - set(named)


def _changes_any(fork: Fork, changes: BranchChanges, paths: Sequence[str]) -> bool:
    """Whether the branch may change source at one of upstream's paths. No paths stand for all."""
    globs = Globs(paths, fork.prefix)
    changed = (upstream_path(fork, path) for path in changes.sources)
    return not paths or bool(changes.problem) or any(path in globs for path in changed)


def _words(options: Sequence[str]) -> list[str]:
    return [word.strip() for option in options for word in option.split(",")]


def with_reproducer(
    fork: Fork, result: Result, commit: ObjectId, toolchain: Toolchain | None = None
) -> Result:
    """The result, with the command that gets it again if it is a failure."""
    if result.status is not Status.FAILED:
        return result
    return replace(result, reproduce=reproducer(fork, result, commit, toolchain))


def reproducer(fork: Fork, result: Result, commit: ObjectId, toolchain: Toolchain | None) -> str:
    """The `syncer validate` command that runs the least that gives a result again."""
    argv = [short(commit)]
    # A case that failed on a remote machine is reproduced here.
    name, tables = result.validator.rpartition("/")[2], fork.config.all_validators
    if name == BUILD or name not in tables:
        argv += ["--local"]
    elif result.operation and not result.part_of and isinstance(tables[name], CasesTable):
        argv += ["--validator", name, "--case", result.case]
    elif result.operation and isinstance(tables[name], SweepTable):
        takers = (n for n, table in tables.items() if isinstance(table, ConvTable))
        argv += ["--validator", next(takers, "conv"), "--case", result.case]
    elif result.operation and result.url and "/" not in result.validator:
        own = (n for n in fork.config.default_validators if isinstance(tables[n], RocmlirTable))
        argv += ["--validator", next(own, "rocmlir"), "--case", result.case]
    else:
        argv += ["--validator", name]
    argv += ["--arch", result.arch] if result.arch else []
    if toolchain and not result.url:
        place = toolchain.path if len(toolchain.tools) == 1 else toolchain.root
        # An installed wheel need not lie below the root of the toolchain that it joined.
        wheel = toolchain.tools.get(_WHEELS.get(tables[name].kind, "")) if name in tables else None
        argv += ["--toolchain", str(wheel or (LLVMLITE if toolchain.is_from_pip else place))]
    return advised(fork, "validate", *argv, "--fresh")
