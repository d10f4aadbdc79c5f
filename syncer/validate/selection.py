"""From what was asked and what the config says, to validators, GPUs and a toolchain."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from syncer.config.validators import (
    CasesTable,
    CommandTable,
    ConvTable,
    IrTable,
    LitTable,
    RemoteTable,
    RocmlirTable,
    SweepTable,
)
from syncer.config.values import gpu_name
from syncer.conv.cases.case import ConvCase
from syncer.conv.cases.files import read_cases
from syncer.errors import UsageError
from syncer.fork.fork import Fork
from syncer.git.objects import ObjectId
from syncer.validate.branch import BranchChanges
from syncer.validate.results import Level, Result, Shard, Status
from syncer.validate.toolchain import GENERATOR, Toolchain, default_toolchain, named_toolchain
from syncer.validate.validator import Job, Validator
from syncer.validate.validators.command import CommandValidator
from syncer.validate.validators.conv.sweep import SweepValidator
from syncer.validate.validators.conv.validator import ConvValidator
from syncer.validate.validators.ir_files import IrValidator
from syncer.validate.validators.lit.validator import LitValidator
from syncer.validate.validators.rocmlir.validator import RocmlirValidator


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


def gpu_names(arches: Sequence[str]) -> tuple[str, ...]:
    try:
        return tuple(dict.fromkeys(gpu_name(word) for word in _words(arches)))
    except ValueError as error:
        raise UsageError(f"--arch: {error}.") from None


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
            raise UsageError(
                "Only conv and rocmlir validators take --case and --cases. Name no other."
            )
        names = takers or ["conv"]
        # A rocMLIR build that is given cases is meant to run them, whatever the config says.
        is_rocmlir = request.toolchain and GENERATOR in request.toolchain.tools
        if is_rocmlir and not named and not any(isinstance(tables[n], RocmlirTable) for n in names):
            names.append("rocmlir")
    elif remote and (request.local or request.shard or fork.repo.offline):
        if named:
            raise UsageError(
                f"{remote[0]} runs elsewhere, so it cannot go with --local, --offline, --shard, "
                "--against or bisect. Run it by itself."
            )
        names = _local(fork, names)
    elif request.toolchain and not named:
        names = _local(fork, names)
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
    tables = fork.config.all_validators
    return [
        LitValidator(name, table, fork, commit, changes, jobs_at_once(fork, request))
        if isinstance(table := tables[name], LitTable)
        else _make(fork, request, name, table)
        for name in names
    ]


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
            results.append(
                Job(validator.name, None, validator.name).result(Status.NOT_RUN, detail=detail)
            )
    return results


def choose_toolchain(
    fork: Fork, request: ValidateRequest, validators: Sequence[Validator], gpus: Sequence[str]
) -> Toolchain | None:
    """The toolchain to test. None if the config's build is to make it, or none is needed."""
    if request.toolchain:
        return request.toolchain
    if name := fork.config.validation.toolchain:
        return named_toolchain(name, fork.config_path.parent)
    if fork.config.build or not any(v.tool and not v.own_build for v in validators):
        return None
    return default_toolchain(gpus)


def typed_toolchain(fork: Fork, name: str, typed_in: Path) -> Toolchain:
    """The toolchain that a typed name stands for: from that directory, or else from the fork's."""
    return named_toolchain(name, typed_in if (typed_in / name).exists() else fork.repo.root)


def built_in_validator(fork: Fork, request: ValidateRequest) -> Validator:
    table = fork.config.all_validators["conv"]
    return _make(fork, request, "conv", table if isinstance(table, ConvTable) else ConvTable())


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
    fork: Fork,
    request: ValidateRequest,
    name: str,
    table: ConvTable | SweepTable | IrTable | RocmlirTable | CommandTable | RemoteTable,
) -> Validator:
    limit, config_dir = fork.config.validation.timeout, fork.config_path.parent
    at_once = jobs_at_once(fork, request)
    match table:
        case ConvTable():
            if request.cases:
                return ConvValidator(name, table, request.cases, limit, at_once)
            cases = read_cases(table.cases, config_dir)
            # Only a case that the user has not named may be excused.
            named = read_cases((n for n in table.cases if n.lower() != "builtin"), config_dir)
            return ConvValidator(name, table, cases, limit, at_once, set(cases) - set(named))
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
            from syncer.validate.validators.remote.validator import (
                RemoteValidator,  # requests is slow to load
            )

            return RemoteValidator(name, table, fork, request.wait, request.fresh)


def _words(options: Sequence[str]) -> list[str]:
    return [word.strip() for option in options for word in option.split(",")]
