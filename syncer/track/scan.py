"""`scan`: the changes since the base that the fork lacks and may want, the most needed first."""

import logging
import re
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from typing import NamedTuple

from syncer.config.tables import WatchTable
from syncer.errors import UsageError
from syncer.fork.bugs import bugs_repaired_by
from syncer.fork.fork import Fork
from syncer.fork.session import open_session
from syncer.fork.state import ForkState
from syncer.git.objects import ObjectId, Summary
from syncer.github.client import SEARCH_RESULTS
from syncer.github.connection import GitHubError
from syncer.globs import pathspecs
from syncer.track.changes import Change, landed_change
from syncer.track.lists import Declined
from syncer.upstream.chains import Chain
from syncer.upstream.history import DAY, pull_index
from syncer.upstream.refs import PullRef

log = logging.getLogger(__name__)


_AGE = re.compile(r"(\d{1,6})[ .]?(h|d|w|hours?|days?|weeks?)(?:[ .]ago)?")
_SECONDS = {"h": DAY // 24, "d": DAY, "w": 7 * DAY}


@dataclass(frozen=True)
class Since:
    """A point in upstream's history."""

    time: float
    commits: frozenset[ObjectId]
    """The commits that reached upstream's branch after it."""


def read_since(state: ForkState, text: str) -> Since:
    """The point that an age, a date or an upstream commit names.

    git's own reader of dates is not used, because it takes a typing mistake for "now".
    """
    upstream = state.session.upstream
    if (moment := _moment(text)) is not None:
        graph = upstream.graph
        # A merge can bring commits that were written long before.
        new = (c.id for c in graph.commits if graph.landing_of(c.id).committed >= moment)
        return Since(moment, frozenset(new))
    try:
        commit = state.resolver.revision(text)
    except UsageError as error:
        raise UsageError(
            "--since takes an age such as 3d, a date such as 2025-10-24, or an upstream commit. "
            f"{error}"
        ) from None
    if commit not in upstream.graph:
        branch = state.session.fork.config.upstream.branch
        raise UsageError(f"--since {text} is not on upstream's {branch}. Give a commit that is.")
    later = upstream.between(commit, upstream.tip)
    return Since(upstream.graph[commit].committed, frozenset(c.id for c in later))


def _moment(text: str) -> float | None:
    if age := _AGE.fullmatch("1d" if text == "yesterday" else text):
        return time.time() - int(age[1]) * _SECONDS[age[2][0]]
    # Without its dashes, a date could be a SHA.
    if "-" in text:
        with suppress(ValueError, OverflowError, OSError):
            return datetime.fromisoformat(text).timestamp()
    return None


_Group = dict[Chain, list[tuple[str, WatchTable]]]
"""A change's chains, each with the named rules that match it."""


class Reproduction(NamedTuple):
    """What the fork's tools make of a change's new tests."""

    reproduces: bool | None = None
    """Whether one crashes or hangs them. None if no test could tell."""
    test: str | None = None
    symptom: str | None = None


TestTrier = Callable[[ForkState, Sequence[ObjectId]], Mapping[ObjectId, Reproduction]]
"""Runs the new tests of each of some landed commits."""


@dataclass(frozen=True)
class ScanRequest:
    """The options of `scan`."""

    since: str | None = None
    paths: Sequence[str] = ()
    only_fixes: bool = False
    try_tests: TestTrier | None = None


@dataclass(frozen=True)
class ScannedChange:
    """A change, and the watch rules that match it."""

    change: Change
    rules: list[str]
    waits_until: int | None
    group: str | None
    repairs: str | None = None
    """The evidence that it fixes or reverts something that the fork has, if it does."""
    tests: Reproduction = Reproduction()  # noqa: RUF009  (it is immutable)

    @property
    def is_offered(self) -> bool:
        return self.change.next is not None and self.waits_until is None


@dataclass(frozen=True)
class Scan:
    """The result of `scan`."""

    base: ObjectId
    found: list[ScannedChange]
    declined: int
    unchecked: list[str]
    """The rules that could not be applied, because only GitHub knows labels."""
    tip: ObjectId
    """Upstream's, which as --since gives what is new after this scan."""
    older: int
    """How many matches --since left out, whether or not the fork has them."""


def scan(fork: Fork, branch: str | None, request: ScanRequest) -> Scan:
    if not all(path.strip("/") for path in request.paths):
        raise UsageError("--path is empty. Give an upstream path, such as llvm/lib/Target/AMDGPU.")
    if not (fork.watched or request.paths or request.only_fixes or request.try_tests):
        branches = f'\nbranches = ["{fork.target}"]' if fork.other_target else ""
        raise UsageError(
            f"{fork.config_path} has no watch rule for {fork.target}. "
            "Give --fixes or --path, or add one, such as\n"
            f'[[watch]]\npaths = ["llvm/lib/Target/AMDGPU"]{branches}'
        )
    with open_session(fork) as session:
        state = ForkState(session, fork.commit(branch or fork.target))
        return Scanner(state, request).run()


class Scanner:
    """One scan of the changes that a commit of the fork lacks."""

    def __init__(self, state: ForkState, request: ScanRequest) -> None:
        self._state, self._request, self._paths = state, request, request.paths
        self._new = None if request.since is None else read_since(state, request.since)
        self._fork = state.session.fork
        self._upstream = state.session.upstream
        self._since, self._declined = state.ancestry.last_merged, Declined(self._fork)

    def run(self) -> Scan:
        state = self._state
        if self._request.only_fixes or any(rule.fixes for rule in self._fork.watched):
            # A fix may name a commit from before the base.
            self._upstream.look_before(state.base.time)
        graph = self._upstream.graph
        recent = [c for c in graph.between(self._since, self._upstream.tip) if len(c.parents) == 1]
        matched: dict[ObjectId, list[tuple[str, WatchTable]]] = {}
        unchecked = []
        if self._paths:
            touching = self._touching(self._paths)
            recent = [commit for commit in recent if commit.id in touching]
        for name, rule in self._rules():
            try:
                for commit in self._matches(rule, recent):
                    matched.setdefault(commit, []).append((name, rule))
            except GitHubError as error:
                log.warning("%s is left out, because it needs labels. %s", name, error)
                unchecked.append(name)
        chains = state.follow(sorted(matched))
        groups: dict[int | ObjectId, _Group] = {}
        for commit in chains.citations.graph.ordered(matched):
            for chain in chains.holding(commit):
                key = chains.citations.pr(chain.commits[0]) or chain.commits[0]
                group = groups.setdefault(key, self._whole_pull(key))
                group.setdefault(chain, []).extend(matched[commit])
        new = {key: group for key, group in groups.items() if self._is_new(group)}
        wanted = {key: group for key, group in new.items() if not self._is_declined(key, group)}
        landings = [chain.commits[0] for group in wanted.values() for chain in group]
        state.prepare_trials(chains.surroundings(landings))
        scratch = state.session.scratch
        judged = scratch.fetching_together(wanted, lambda key: self._judge(key, wanted[key]))
        found = self._by_need([change for key in wanted if (change := judged[key])])
        return Scan(
            state.base.commit,
            found,
            declined=len(new) - len(wanted),
            unchecked=unchecked,
            tip=self._upstream.tip,
            older=len(groups) - len(new),
        )

    def _rules(self) -> list[tuple[str, WatchTable]]:
        """The target's rules by name. If it has none, the options are the rule."""
        if not self._fork.watched:
            name = "--fixes" if self._request.only_fixes else "--try-tests"
            return [("--path" if self._paths else name, WatchTable.model_construct())]
        return [
            (rule.name or f"rule {number}", rule)
            for number, rule in enumerate(self._fork.config.watch, start=1)
            if rule in self._fork.watched
        ]

    def _is_new(self, group: _Group) -> bool:
        """Whether a change landed, was reverted or relanded, or ended its wait, after --since."""
        commits = [commit for chain in group for commit in chain.commits]
        if self._new is None or not self._new.commits.isdisjoint(commits):
            return True
        wait, graph = _wait(group), self._upstream.graph
        ready = max(graph[commit].committed for commit in commits) + wait
        is_live = any(chain.live for chain in group)
        return bool(wait) and is_live and self._new.time < ready <= time.time()

    def _whole_pull(self, key: int | ObjectId) -> _Group:
        chains = self._state.chains
        commits = chains.citations.commits_of(key) if isinstance(key, int) else []
        return {chain: [] for commit in commits for chain in chains.holding(commit)}

    def _matches(self, rule: WatchTable, recent: Sequence[Summary]) -> set[ObjectId]:
        mirror, tip = self._upstream.mirror, self._upstream.tip
        found = {
            commit.id
            for commit in recent
            if not rule.subjects or any(pattern.search(commit.subject) for pattern in rule.subjects)
        }
        if rule.labels:
            found &= self._labelled(rule.labels)
        if rule.authors:
            found &= set(mirror.by_authors([tip, f"^{self._since}"], rule.authors))
        if rule.paths:
            found &= self._touching(rule.paths)
        if rule.fixes or self._request.only_fixes:
            found &= self._repairs(found).keys()
        return found

    def _repairs(self, commits: Iterable[ObjectId]) -> dict[ObjectId, str]:
        """The given commits that fix or revert what the fork has, each with the evidence."""
        bugs = bugs_repaired_by(self._state, sorted(commits))
        return {commit: bug.evidence for commit, bug in bugs.items() if bug.is_in_fork}

    def _by_need(self, found: Sequence[ScannedChange]) -> list[ScannedChange]:
        """First what the fork's tools reproduce, then what repairs its code, then the rest."""
        commits = [[*one.change.live, *one.change.reverts] for one in found]
        every = list(dict.fromkeys(commit for own in commits for commit in own))
        try_tests, repairs = self._request.try_tests, self._repairs(every)
        tried = try_tests(self._state, every) if try_tests else {}
        judged = [
            replace(
                one,
                repairs=next(filter(None, map(repairs.get, own)), None),
                tests=max(
                    (tried[commit] for commit in own if commit in tried),
                    key=lambda tests: (None, False, True).index(tests.reproduces),
                    default=Reproduction(),
                ),
            )
            for one, own in zip(found, commits, strict=True)
        ]
        return sorted(judged, key=lambda one: (not one.tests.reproduces, not one.repairs))

    def _touching(self, globs: Sequence[str]) -> set[ObjectId]:
        upstream = self._upstream
        specs = [spec for glob in globs for spec in pathspecs(glob, self._fork.prefix)]
        return set(upstream.mirror.edits_since(upstream.tip, self._since, specs, wildcards=True))

    def _labelled(self, labels: Sequence[str]) -> set[ObjectId]:
        github, graph = self._state.github, self._upstream.graph
        if github is None:
            raise GitHubError("Drop --offline to ask GitHub.")
        numbers = set(github.labelled(labels, graph[self._since].committed))
        if len(numbers) >= SEARCH_RESULTS:
            log.warning("GitHub lists only the newest %d PRs with these labels.", SEARCH_RESULTS)
        index = pull_index(graph)
        found = {commit.id for commit in graph.commits if index.number_of(commit.id) in numbers}
        # Rebase merges and edited titles leave no number in history.
        unseen = [PullRef(number) for number in sorted(numbers) if not index.landings(number)]
        github.expect((ref.number for ref in unseen), ration=True)
        for ref in unseen:
            if isinstance(answer := self._state.resolver.lookup(ref), list):
                found.update(target.commit for target in answer)
        return found

    def _is_declined(self, key: int | ObjectId, chains: Iterable[Chain]) -> bool:
        """By any version's PR or SHA, so that a reland of a declined change stays declined."""
        pr_of, own = self._state.chains.citations.pr, key if isinstance(key, int) else None
        commits = (commit for chain in chains for commit in chain.versions)
        return any(self._declined.has(c, pr) for c in commits for pr in (own, pr_of(c)))

    def _judge(self, key: int | ObjectId, group: _Group) -> ScannedChange | None:
        pr = key if isinstance(key, int) else None
        change = landed_change(self._state, str(key)[:12], pr, list(group))
        if change.fork.is_held:
            return None
        rules = dict(rule for rules in group.values() for rule in rules)
        ready = change.chain[-1].time + _wait(group)
        # A revert of something that the fork holds is never kept waiting.
        is_waiting = change.live and ready > max(time.time(), change.chain[-1].time)
        name = next((rule.group for rule in rules.values() if rule.group), None)
        return ScannedChange(change, list(rules), ready if is_waiting else None, name)


def _wait(group: _Group) -> int:
    """The seconds for which a change must be live before it is offered."""
    return int(min(rule.wait_days for rules in group.values() for _, rule in rules) * DAY)
