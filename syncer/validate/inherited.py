"""Excusing the failures that are the same without a branch's commits."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from syncer.validate.results import Result, Status
from syncer.validate.validator import Job, Validator

# What differs between two runs of one failure: scratch files, addresses, the compiler's own lines.
_INCIDENTAL = re.compile(r"\S*/syncer-\w+/|\b0x[0-9a-f]{9,}\b|(?<=\.cpp:)\d+|(?<=\.h:)\d+")
_SIGN = re.compile(r"error: |LLVM ERROR|Assertion|Running pass |RUN: at line|Bad machine code")


def excusable_jobs(validators: Iterable[Validator], results: Iterable[Result]) -> list[Job]:
    """The jobs to try without the branch's commits."""
    by_name = {validator.name: validator for validator in validators}
    return [
        validator.job_for(result)
        for result in results
        if result.is_new_failure
        and (validator := by_name.get(result.validator))
        and validator.may_inherit(result)
    ]


def mark_inherited(results: Sequence[Result], without: Iterable[Result]) -> list[Result]:
    """Mark the failures that are the same in `without`, the results from before the branch."""
    failures = {result.key: result for result in without if result.status is Status.FAILED}
    return [
        replace(result, inherited=True)
        if result.is_new_failure
        and result.key in failures
        and _is_like(result, failures[result.key])
        else result
        for result in results
    ]


def _is_like(failure: Result, earlier: Result) -> bool:
    # Any change to the back end moves a finding's lines and registers, so only its rule counts.
    if failure.rules:
        return set(failure.rules) <= set(earlier.rules)
    return _signature(failure) == _signature(earlier)


def _signature(failure: Result) -> object:
    """How a case fails. One that fails already may gain an error, or crash in another pass."""
    signs = (line for line in failure.log.splitlines() if _SIGN.search(line))
    return failure.failed_at, [_INCIDENTAL.sub("", text) for text in (failure.detail, *signs)]
