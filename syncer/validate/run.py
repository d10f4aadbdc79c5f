"""Validating one commit of the fork."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from syncer.config.values import gpu_name
from syncer.errors import UsageError
from syncer.fork.fork import Fork
from syncer.process import Processes
from syncer.validate.conv.case import DEFAULT_CASES
from syncer.validate.conv.compiler import compile_case
from syncer.validate.provenance import provenance
from syncer.validate.results import Level, Validation
from syncer.validate.toolchain import Toolchain, default_toolchain, named_toolchain


def validate(
    fork: Fork, revision: str, toolchain: Toolchain | None, arches: Sequence[str], required: Level
) -> Validation:
    commit = fork.commit(revision)
    gpus = _gpus(fork, arches)
    chosen = toolchain or configured_toolchain(fork, gpus)
    limit = fork.config.validation.timeout
    # The processes are ended first, so that Ctrl-C does not wait for them.
    with ThreadPoolExecutor(os.cpu_count()) as pool, Processes() as processes:
        jobs = [
            pool.submit(compile_case, case, gpu, chosen, processes, limit)
            for gpu in gpus
            for case in DEFAULT_CASES
        ]
        results = tuple(job.result() for job in jobs)
    tree = fork.repo.commits("--no-walk", commit)[0].tree
    origin = provenance(chosen, fork.repo, commit)
    return Validation(revision, commit, tree, chosen, origin, required, results)


def typed_toolchain(fork: Fork, name: str, typed_in: Path) -> Toolchain:
    """`--toolchain build` means the same from anywhere in the fork, unless there is one nearer."""
    return named_toolchain(name, typed_in if (typed_in / name).exists() else fork.repo.root)


def configured_toolchain(fork: Fork, gpus: Sequence[str]) -> Toolchain:
    if name := fork.config.validation.toolchain:
        return named_toolchain(name, fork.config_path.parent)
    return default_toolchain(gpus)


def _gpus(fork: Fork, arches: Sequence[str]) -> list[str]:
    try:
        asked = [gpu_name(word) for arch in arches for word in arch.split(",")]
    except ValueError as error:
        raise UsageError(f"--arch: {error}.") from None
    return list(dict.fromkeys(asked or fork.config.validation.gpus))
