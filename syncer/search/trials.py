"""Running failing cases on other commits, and telling whether each failure is cured there."""

import logging
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from enum import Enum, auto
from itertools import accumulate, pairwise
from pathlib import Path

from syncer.config.validators import BUILD, LitTable
from syncer.errors import CheckError, UsageError
from syncer.fork.fork import Fork
from syncer.fork.session import open_session
from syncer.git.objects import ObjectId, blobs_of, short
from syncer.phrases import count
from syncer.validate.build import BuildWorktree, Recipe, Wanted, unmet_need
from syncer.validate.executor import Executor
from syncer.validate.results import Key, Result, Status, Validation
from syncer.validate.run import Suite
from syncer.validate.toolchain import Toolchain, toolchain_in
from syncer.validate.validators.lit.test_file import run_lines
from syncer.validate.validators.lit.validator import LitValidator

log = logging.getLogger(__name__)

_MOST_UNJUDGED = 32


class Fate(Enum):
    """What has become of a failure at another commit."""

    CURED = auto()
    HIDDEN = auto()
    """The case no longer fails, but only because it is no longer checked as it was."""
    FAILS = auto()
    UNKNOWN = auto()


class BudgetSpentError(Exception):
    """A search has made all the builds that it was allowed."""


@dataclass(frozen=True)
class Trial:
    """The fate of each failure at one commit."""

    commit: ObjectId
    fates: dict[Key, Fate]
    failed_build: Path | None = None
    """The log, if the commit does not build."""

    @property
    def cured(self) -> set[Key]:
        return {key for key, fate in self.fates.items() if fate is Fate.CURED}

    def is_gone(self, failure: Result) -> bool | None:
        """Whether a failure is cured or hidden. None if the trial cannot tell."""
        fate = self.fates[failure.key]
        return None if fate is Fate.UNKNOWN else fate is not Fate.FAILS


class CaseTrials:
    """Runs the cases that fail at the suite's commit, and no others, on any commit."""

    def __init__(
        self, suite: Suite, most_builds: int | None, is_wanted: Callable[[Result], bool] = bool
    ) -> None:
        self._suite, self._most_builds = suite, most_builds
        if suite.fork.config.build:
            # Each commit is tested with its own tools, whatever others the config names.
            suite.toolchain = None
        self.builds = 0
        """How many commits had no stored results, and so were built."""
        self.start = self._counted(first_run(suite))
        self.failures = list(filter(is_wanted, failures_in(self.start)))
        fails = dict.fromkeys((failure.key for failure in self.failures), Fate.FAILS)
        self._by_tree = {self.start.tree: Trial(suite.commit, fails)}

    def at(self, commit: ObjectId, description: str) -> Trial:
        """The trial of a commit. Raises BudgetSpentError rather than make one build too many."""
        suite = self._suite
        tree = suite.fork.repo.commits("--no-walk", commit)[0].tree
        if tree not in self._by_tree:
            if self._most_builds is not None and self.builds >= self._most_builds:
                raise BudgetSpentError
            log.info("Trying %s", description)
            jobs = list(filter(None, map(suite.job_for, self.failures)))
            found = self._counted(suite.run(short(commit), commit, suite.toolchain, jobs))
            self._by_tree[tree] = self._judged(found)
        return self._by_tree[tree]

    def _counted(self, validation: Validation) -> Validation:
        ran = [result for result in validation.results if result.status is not Status.NOT_RUN]
        self.builds += not (ran and all(result.reused for result in ran))
        return validation

    def _judged(self, found: Validation) -> Trial:
        if broken := next((r for r in found.results if r.validator == BUILD), None):
            if broken.status is not Status.FAILED:
                raise CheckError(f"The search cannot go on, because {broken.detail}.")
            unknown = dict.fromkeys((failure.key for failure in self.failures), Fate.UNKNOWN)
            build_log = found.toolchain.build_log
            return Trial(found.commit, unknown, failed_build=Path(build_log) if build_log else None)
        results = {result.key: result for result in found.results}
        fates = {f.key: self._fate(f, results.get(f.key), found) for f in self.failures}
        return Trial(found.commit, fates)

    def _fate(self, failure: Result, result: Result | None, found: Validation) -> Fate:
        if result is None:
            return _fate_of_unlisted(failure, found)
        if result.is_unjudged:
            return Fate.UNKNOWN
        if result.status is Status.FAILED:
            return Fate.FAILS
        is_checked = result.status is Status.PASSED and not result.stops_short_of(failure)
        return Fate.CURED if is_checked and not self._runs_less(failure, found) else Fate.HIDDEN

    def _runs_less(self, failure: Result, found: Validation) -> bool:
        """Whether a lit test has fewer RUN lines than when it failed."""
        fork = self._suite.fork
        if not isinstance(fork.config.all_validators.get(failure.validator), LitTable):
            return False
        texts = (read_test(fork, c, failure.case) for c in (self.start.commit, found.commit))
        before, after = (len(list(run_lines(text))) for text in texts)
        return after < before


def read_test(fork: Fork, commit: ObjectId, path: str) -> str:
    """A lit test as a commit holds or pins it. Empty if there is none."""
    if entry := fork.repo.entry(commit, path):
        return fork.repo.blob(entry.id).decode(errors="replace")
    with open_session(fork.for_bump()) as session:
        tree = session.vendored_tree(commit)
        session.scratch.need(blobs := blobs_of([tree.file(path)]), tree.source)
        return b"".join(map(session.scratch.read, blobs)).decode(errors="replace")


def _fate_of_unlisted(failure: Result, found: Validation) -> Fate:
    """The fate of a failure that has no result, as when a test was deleted or its suite crashed."""
    beside = [r for r in found.results if r.key[:2] == failure.key[:2]]
    if any(r.may_hide_others and not r.part_of and r.case == failure.part_of for r in beside):
        return Fate.UNKNOWN
    # A suite that crashed had one result under its own name, and now has one for each test.
    if parts := {result.status for result in beside if result.part_of == failure.case}:
        is_clean = parts <= {Status.PASSED, Status.NOT_APPLICABLE} and Status.PASSED in parts
        return Fate.CURED if is_clean else Fate.FAILS
    return Fate.HIDDEN


def first_run(suite: Suite) -> Validation:
    """Run a suite on its own commit, to learn what fails there. No failure is excused."""
    if not any(isinstance(validator, LitValidator) for validator in suite.validators):
        return suite.run(suite.revision, suite.commit, suite.toolchain)
    # Only `validate` spares lit's directories, of thousands of tests, once something has failed.
    found = suite.validate()
    return replace(found, results=tuple(replace(r, inherited=False) for r in found.results))


def failures_in(validation: Validation) -> list[Result]:
    """The failures to search from: the new ones, or else those that the config lists as known."""
    failed = [result for result in validation.results if result.status is Status.FAILED]
    if broken := next((result for result in failed if result.validator == BUILD), None):
        raise CheckError(
            f"{validation.revision} does not build, so no case can run: {broken.detail}. "
            f"The log is {validation.toolchain.build_log}."
        )
    return [result for result in failed if result.is_new_failure] or failed


def next_probe(low: int, high: int, unjudged: Collection[int]) -> int | None:
    """Where a binary search between two judged places looks next. None when it is over."""
    edges = [low, *sorted(index for index in unjudged if low < index < high), high]
    # Commits that do not build come in runs, so the next try keeps away from them.
    start, end = max(pairwise(edges), key=lambda gap: gap[1] - gap[0])
    return None if end - start < 2 or len(edges) - 2 >= _MOST_UNJUDGED else (start + end + 1) // 2


def _even_odds(low: int, high: int, odds: Sequence[float]) -> int:
    """The place between two others that best halves the odds of those after `low`, up to `high`."""
    sums = list(accumulate(odds[low + 1 : high + 1]))
    return min(range(low + 1, high), key=lambda place: abs(2 * sums[place - low - 1] - sums[-1]))


def turning_point(
    low: int,
    high: int,
    holds: Callable[[int], bool | None],
    announce: bool = False,
    odds: Sequence[float] = (),
) -> range:
    """The places at which `holds` may first be true, if it is false at `low` and true at `high`.

    There is one, unless those before it could not be judged. With `announce`, the places are
    commits, and each step first says how many builds are left. With the `odds` of each place, a
    likely one is found in fewer steps, and an unlikely one in a few more.
    """
    unjudged: set[int] = set()
    while (middle := next_probe(low, high, unjudged)) is not None:
        if odds and not any(low < place < high for place in unjudged):
            middle = _even_odds(low, high, odds)
        if announce:
            builds = count((high - low - 1).bit_length(), "build")
            log.info("Bisecting %s: about %s left", count(high - low, "commit"), builds)
        if (answer := holds(middle)) is None:
            unjudged.add(middle)
        else:
            low, high = (low, middle) if answer else (middle, high)
    return range(low + 1, high + 1)


@contextmanager
def tools_of(
    fork: Fork,
    commit: ObjectId,
    executor: Executor,
    named: Toolchain | None,
    targets: Sequence[str] = (),
    recipe: Recipe | None = None,
) -> Iterator[Toolchain]:
    """The named toolchain, or else a build of the commit that stays as it is during the block."""
    if named:
        yield named
        return
    if not recipe and fork.config.build:
        recipe = Recipe(fork.config.build)
    if not recipe:
        raise UsageError(
            f"This needs the fork's own tools. Add [build] to {fork.config_path}, or pass "
            "--toolchain."
        )
    if unmet := unmet_need(fork, recipe, executor):
        raise CheckError(f"The fork cannot be built here: {unmet.detail}.")
    worktree = BuildWorktree(fork, executor)
    with worktree.at(commit):
        built = worktree.build(recipe, Wanted(helpers=frozenset(targets)))
        if built.failure:
            raise CheckError(
                f"{short(commit)} does not build: {built.failure.detail}. The log is {built.log}."
            )
        yield toolchain_in(built.output)
