"""`--against`: the same cases on both sides of a change."""

import shlex
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property
from pathlib import Path

from syncer.config.validators import BUILD
from syncer.errors import UsageError
from syncer.files import expand_home
from syncer.git.objects import short
from syncer.validate.results import Result, Status, Validation
from syncer.validate.run import Suite
from syncer.validate.selection import reproducer, typed_toolchain
from syncer.validate.toolchain import LLVMLITE, Toolchain
from syncer.validate.validator import Job


class ResultChange(StrEnum):
    """How a case's result changed from one side to the other."""

    FIXED = "fixed"
    REGRESSED = "regressed"
    UNCHANGED = "unchanged"
    UNKNOWN = "unknown"
    """One side could not be judged."""


@dataclass(frozen=True)
class Difference:
    """One case's result on each side."""

    change: ResultChange
    before: Result | None
    after: Result | None

    @property
    def result(self) -> Result:
        found = self.after or self.before
        assert found
        return found


@dataclass(frozen=True)
class Comparison:
    """The validations of both sides."""

    before: Validation
    after: Validation
    reproducer_of: Callable[[Result], str]
    """The command that compares one case again."""

    @cached_property
    def differences(self) -> list[Difference]:
        old, new = ({r.key: r for r in side.results} for side in (self.before, self.after))
        unsure = {(r.validator, r.arch) for r in old.values() if r.may_hide_others}
        differences = []
        for key in {**new, **old}:
            before, after = old.get(key), new.get(key)
            change = _change(before, after)
            # A sweep and a build name only what fails.
            if not before and after and after.status is Status.FAILED and key[:2] not in unsure:
                change = ResultChange.REGRESSED
            elif key[0] == BUILD and before and before.status is Status.FAILED and not after:
                change = (
                    ResultChange.FIXED if self.after.toolchain.build_log else ResultChange.UNKNOWN
                )
            differences.append(Difference(change, before, after))
        return differences

    def of_kind(self, change: ResultChange) -> list[Difference]:
        return [difference for difference in self.differences if difference.change is change]

    @cached_property
    def judged(self) -> Validation:
        """The side under test, in which a case that is newly rejected has failed."""
        lost = {d.result.key for d in self.of_kind(ResultChange.REGRESSED)}
        since = f"it passed at {self.before.revision}, and is now not applicable"
        results = (
            replace(
                result,
                status=Status.FAILED,
                detail=f"{since}: {result.detail}",
                reproduce=self.reproducer_of(result),
            )
            if result.key in lost and result.status is Status.NOT_APPLICABLE
            else result
            for result in self.after.results
        )
        return replace(self.after, results=tuple(results))


def compare(suite: Suite, against: str, typed_in: Path) -> Comparison:
    """Validate both sides. The other runs first, to leave the build at the commit under test."""
    fork = suite.fork
    try:
        commit = fork.commit(against)
    except UsageError:
        places = (directory / expand_home(against) for directory in (typed_in, fork.repo.root))
        if against != LLVMLITE and not any(place.exists() for place in places):
            raise
        commit = suite.commit
        toolchain: Toolchain | None = typed_toolchain(fork, against, typed_in)
    else:
        if suite.toolchain and not fork.config.build:
            require_a_tree_dependent_suite(suite, "or give --against the other side's toolchain")
        toolchain = None if fork.config.build else suite.toolchain
    before = suite.run(against, commit, toolchain)
    # A sweep's failures are run one by one, since a sweep does not name what passes.
    failed = (result for result in before.results if result.status is Status.FAILED)
    after = suite.validate(filter(None, map(suite.job_for, failed)), is_thorough=True)
    if untried := _untried(suite, before, after):
        more = suite.run(against, commit, toolchain, only=untried).results
        before = replace(before, results=(*before.results, *more))
    other = against if before.commit == after.commit else short(before.commit)

    def reproducer_of(result: Result) -> str:
        again = reproducer(fork, result, after.commit, suite.toolchain)
        return f"{again} --against {shlex.quote(other)}"

    return Comparison(before, after, reproducer_of)


def _untried(suite: Suite, before: Validation, after: Validation) -> list[Job]:
    """The failures that the other side may not have got to."""
    varying = {validator.name: validator for validator in suite.validators if validator.cases_vary}
    tried = {result.key for result in before.results}
    return [
        varying[result.validator].job_for(result)
        for result in after.results
        if result.validator in varying
        and result.status is Status.FAILED
        and result.key not in tried
    ]


def require_a_tree_dependent_suite(suite: Suite, alternative: str) -> None:
    """Raise UsageError unless some validator reads the commit's own files."""
    if not any(validator.needs_source for validator in suite.validators):
        raise UsageError(
            "Every commit would be tested with the same compiler, which shows nothing. "
            f"Add [build] to the config, {alternative}."
        )


def _change(before: Result | None, after: Result | None) -> ResultChange:
    if not before or not after or before.is_unjudged or after.is_unjudged:
        return ResultChange.UNKNOWN
    if before.stops_short_of(after) or after.stops_short_of(before):
        return ResultChange.UNKNOWN
    # A case that is no longer executed may have broken unseen.
    if before.level and after.level and after.level.rank < before.level.rank:
        return ResultChange.UNKNOWN
    if before.status is after.status:
        return ResultChange.UNCHANGED
    # A case that used to work and is now rejected is lost, as surely as one that fails.
    if before.status is Status.PASSED or after.status is Status.FAILED:
        return ResultChange.REGRESSED
    return ResultChange.FIXED if after.status is Status.PASSED else ResultChange.UNKNOWN
