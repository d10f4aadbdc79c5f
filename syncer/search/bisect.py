"""`bisect`: the commits that broke the failing cases."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

from syncer.config.validators import BUILD
from syncer.errors import UsageError
from syncer.fork.session import open_session
from syncer.git.objects import Commit, ObjectId, short
from syncer.phrases import count
from syncer.search.stand_ins import BisectionRange
from syncer.search.trials import first_run, next_probe
from syncer.validate.compare import require_a_tree_dependent_suite
from syncer.validate.inherited import excusable_jobs
from syncer.validate.results import Key, Result, Status, Validation
from syncer.validate.run import Suite

log = logging.getLogger(__name__)

MAX_COMMITS = 100_000


@dataclass(frozen=True)
class BisectResult:
    """Some failing cases, and the commits that may have broken them."""

    suspects: tuple[Commit, ...]
    """One commit, or several if some could not be judged. Empty if the cases always failed."""
    failures: tuple[Result, ...]
    may_be_older: bool = False
    """The good commit could not be judged either."""
    is_excusable: bool = False
    """The cases fail on the fork's branch too, and are of the kind that a branch may inherit."""


@dataclass(frozen=True)
class Bisection:
    """All that a bisection found, and what it tested."""

    tip: Validation
    good: ObjectId
    findings: tuple[BisectResult, ...]
    skipped: tuple[Commit, ...]
    tested: int
    upstream: frozenset[ObjectId] = frozenset()
    """The commits that are upstream's, because a bump crossed them."""


def bisect(suite: Suite, good: str | None) -> Bisection:
    """Search the commits after `good`, or after the target, for those that broke a case."""
    fork, repo = suite.fork, suite.fork.repo
    if suite.toolchain:
        require_a_tree_dependent_suite(suite, "and name no toolchain")
    start = repo.merge_base(fork.commit(good or fork.target), suite.commit)
    if start is None or start == suite.commit:
        raise UsageError(
            f"{suite.revision} adds no commit to {good or fork.target}. "
            "Name a branch of picks, or give --good an earlier commit."
        )
    walk = ("--first-parent", f"--max-count={MAX_COMMITS + 1}", f"{start}..{suite.commit}")
    later = repo.commits(*walk)[::-1]
    if len(later) > MAX_COMMITS:
        raise UsageError(f"That is more than {MAX_COMMITS:,} commits. Give --good a later one.")
    tip = first_run(suite)
    failures = [result for result in tip.results if result.is_new_failure]
    if not failures:
        return Bisection(tip, start, (), (), 1)
    with open_session(fork) as session:
        searched = BisectionRange(session, [*repo.commits("--no-walk", start), *later])
        bisector = _Bisector(suite, searched)
        # The good commit is built only if the search ends there: builds are what a bisection costs.
        findings = bisector.between(-1, len(searched.commits) - 1, failures, frozenset())
    if not good:
        findings = [_with_excuse(suite, finding) for finding in findings]
    skipped = tuple(searched.commits[index] for index in sorted(bisector.skipped))
    tested, upstream = len(bisector.tested) + 1, frozenset(searched.upstream)
    return Bisection(tip, start, tuple(findings), skipped, tested, upstream)


def _with_excuse(suite: Suite, finding: BisectResult) -> BisectResult:
    excusable = excusable_jobs(suite.validators, finding.failures)
    is_excusable = not finding.suspects and len(excusable) == len(finding.failures)
    return replace(finding, is_excusable=is_excusable)


class _Bisector:
    """A binary search for several cases at once, which steps over what cannot be judged."""

    def __init__(self, suite: Suite, searched: BisectionRange) -> None:
        self._suite, self._range, self._commits = suite, searched, searched.commits
        self.skipped: set[int] = set()
        self.tested: set[int] = set()
        self._unbuildable: dict[int, Result] = {}

    def between(
        self, good: int, bad: int, failures: Sequence[Result], avoid: frozenset[int]
    ) -> list[BisectResult]:
        """Search a range. Where the cases' outcomes differ, each finds its own commit."""
        while failures:
            if (middle := next_probe(good, bad, avoid)) is None:
                suspects = tuple(self._commits[max(good + 1, 1) : bad + 1])
                return [BisectResult(suspects, tuple(failures), good < 0 < bad)]
            fails = self._outcomes(middle, failures)
            failing, passing, unknown = (
                [f for f in failures if fails[f.key] is outcome] for outcome in (True, False, None)
            )
            if failing or passing:
                return [
                    *self.between(good, middle, failing, avoid),
                    *self.between(middle, bad, passing, avoid),
                    *self.between(good, bad, unknown, avoid | {middle}),
                ]
            avoid |= {middle}
        return []

    def _outcomes(self, index: int, failures: Sequence[Result]) -> dict[Key, bool | None]:
        """Whether each case fails at a commit, or None if that cannot be told."""
        commit, suite = self._commits[index], self._suite
        jobs = {failure.key: suite.job_for(failure) for failure in failures}
        if index not in self._unbuildable:
            log.info(
                "Trying %s at %s %s", count(len(jobs), "case"), short(commit.id), commit.subject
            )
            self.tested.add(index)
            only = list(filter(None, jobs.values()))
            for built in self._range.stand_ins(commit):
                results = suite.run(short(commit.id), built, suite.toolchain, only).results
                if not (results and results[0].validator == BUILD):
                    break
            else:
                self._unbuildable[index] = results[0]
        else:
            results = (self._unbuildable[index],)
        found = {result.key: result for result in results}
        cut_short = {
            (r.validator, r.arch, r.part_of or r.case) for r in results if r.may_hide_others
        }
        outcomes: dict[Key, bool | None] = {}
        for failure in failures:
            key, job = failure.key, jobs[failure.key]
            if result := found.get(key):
                is_unclear = result.is_unjudged or result.stops_short_of(failure)
                outcomes[key] = None if is_unclear else result.status is Status.FAILED
            else:
                # A test that is not listed does not fail, provided that its suite ran to the end.
                stopped = job and (job.validator, job.arch, job.case) in cut_short
                outcomes[key] = None if stopped or index in self._unbuildable else False
        if None in outcomes.values():
            self.skipped.add(index)
        return outcomes
