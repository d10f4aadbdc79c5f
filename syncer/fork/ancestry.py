"""What the base took from upstream: by ancestry, or as a release branch's copy of a commit."""

import logging
from collections import defaultdict
from collections.abc import Iterable
from enum import StrEnum
from functools import cached_property, partial
from typing import NamedTuple

from syncer.fork import trailers
from syncer.fork.base import Base
from syncer.fork.session import Session
from syncer.git.command import FetchError
from syncer.git.mirror import Mirror
from syncer.git.objects import Commit, ObjectId, Patch, Summary, short
from syncer.git.tree_builder import TreeBuilder
from syncer.git.trials import Trials
from syncer.patches.commits import Patches
from syncer.patches.compare import Claim, Matcher, source_paths
from syncer.patches.lines import HALF, lines_left
from syncer.patches.survival import survival
from syncer.upstream import wording
from syncer.upstream.citations import claim_of
from syncer.upstream.history import DAY, Graph, History
from syncer.upstream.wording import says_revert

log = logging.getLogger(__name__)


class Presence(StrEnum):
    """How the fork stands with a change. The values are those of `status`."""

    ABSENT = "absent"
    BASE = "base"
    PICKED = "picked"
    PARTIAL = "partial"
    OUTDATED = "outdated"
    """It holds a version that upstream has reverted or replaced."""
    REVERTED = "reverted"
    """The fork, or its base, took the change and undid it."""
    UNKNOWN = "unknown"

    @property
    def is_held(self) -> bool:
        return self in (Presence.BASE, Presence.PICKED)


class ChangeStatus(NamedTuple):
    """A presence, with the evidence for it."""

    presence: Presence
    evidence: str = ""
    outdated: ObjectId | None = None
    """The version that the fork holds, if upstream has since reverted it."""
    replaced_by: tuple[ObjectId, ...] = ()
    """The upstream commits whose pick took it out of the fork."""

    @property
    def is_held(self) -> bool:
        return self.presence.is_held


class Backports:
    """A release branch's copies of main's commits, up to `tip` and as far back as is cached.

    As with the fork's picks, a message nominates and content confirms.
    """

    def __init__(self, session: Session, trials: Trials, history: History, tip: ObjectId) -> None:
        self._session, self._tip = session, tip
        self.graph = history.graph
        self.patches = Patches(session.scratch, history.mirror)
        self._matcher = Matcher(session.scratch, trials, session.fork.tests)

    def of(self, source: ObjectId) -> list[ObjectId]:
        """The copies of an upstream commit, oldest first."""
        if not self._commits or source not in self._session.upstream.graph:
            return []
        names = self._session.chains.citations.names_of(self._session.upstream.graph[source])
        claims = {
            copy: Claim.DECLARES if name == source else claim_of([name])
            for name in (*sorted(names), source)  # the title sorts first, and is the weakest
            for copy in self._by_name.get(name, ())
        }
        self.patches.load(claims)
        original, match = self._session.patches.patch, self._matcher.match
        copies = self.graph.ordered(claims)
        return [c for c in copies if match(self.patches.patch(c), original(source), claims[c])]

    @property
    def reverts(self) -> list[Commit]:
        """The branch's own commits that speak of reverting."""
        return [commit for commit in self._commits if says_revert(commit.message)]

    @cached_property
    def named(self) -> list[ObjectId]:
        """The upstream commits that the `cherry picked from` lines name, in upstream's order."""
        sources = {source for commit in self._commits for source in self._sources(commit)}
        return self._session.upstream.graph.ordered(sources)

    @cached_property
    def _commits(self) -> list[Commit]:
        upstream = self._session.upstream.graph
        own = (self.graph[c] for c in self.graph.ancestors(self._tip) if c not in upstream)
        ids = [commit.id for commit in own if len(commit.parents) < 2]
        return list(self._session.scratch.commits(ids).values())

    def _sources(self, commit: Commit) -> list[ObjectId]:
        graph = self._session.upstream.graph
        return [source for source in trailers.picked_from(commit.message) if source in graph]

    @cached_property
    def _by_name(self) -> dict[str, list[ObjectId]]:
        """The branch's own commits by a trailer's SHA, or else by their messages' names."""
        found = defaultdict[str, list[ObjectId]](list)
        for commit in self._commits:
            for name in self._sources(commit) or wording.names_in(commit):
                found[name].append(commit.id)
        return found


# How far a base from another repository is taken to trail upstream, at most.
_LONGEST_LAG = 365 * DAY


class BaseAncestry:
    """What a base took from upstream. One such as amd-staging reverts some of what it merges."""

    def __init__(self, session: Session, base: Base, trials: Trials) -> None:
        self._session = session
        self._base = base
        self._trials = trials
        self._graph: Graph | None = None
        self._ancestors: set[ObjectId] = set()
        self._unreachable = False
        self._presence: dict[ObjectId, Presence] = {}
        self._indexed: dict[tuple[Graph, Graph], Backports] = {}

    def presence(self, commit: ObjectId) -> Presence:
        """BASE, REVERTED or ABSENT. A commit that upstream has since rewritten is in the base."""
        if commit not in self._presence:
            self._presence[commit] = self._judge(commit)
        return self._presence[commit]

    def _judge(self, commit: ObjectId) -> Presence:
        session, upstream, scratch = self._session, self._session.upstream, self._session.scratch
        if commit not in upstream.graph:
            return Presence.ABSENT
        if not self.descends_from(upstream.graph[commit]):
            return self._judge_backport(commit)
        chain = session.chains.holding(commit)[0]
        later = [c for c in chain.after(commit) if self.descends_from(upstream.graph[c])]
        if self._history is upstream:
            return Presence.REVERTED if len(later) % 2 else Presence.BASE
        patch, base = session.patches.patch(commit), self._base.tree_builder(scratch)
        if self._trials.is_in(patch, base):
            return Presence.BASE
        if len(later) % 2 or self._was_reverted(patch, commit):
            return Presence.REVERTED
        if not self._trials.is_missing_from(patch, base):
            return Presence.BASE
        # It is gone without a word. Upstream's state at the last merge shows who removed it.
        then = TreeBuilder(scratch, scratch.tree_of(self.last_merged), upstream.mirror)
        return Presence.BASE if self._trials.is_missing_from(patch, then) else Presence.REVERTED

    def has_taken(self, commit: Commit | Summary) -> bool:
        """Whether the base descends from an upstream commit or from its backport."""
        return self.descends_from(commit) or bool(self.backport_of(commit.id))

    def backport_of(self, commit: ObjectId) -> ObjectId | None:
        """The newest copy that the base's branch made of a commit that it has not merged."""
        upstream = self._session.upstream
        if self._history is upstream or commit not in upstream.graph:
            return None
        source = upstream.graph[commit]
        if self.descends_from(source) or self._unreachable or self._is_too_new(source):
            return None
        return next(reversed(self._backports().of(commit)), None)

    def backported(self) -> list[ObjectId]:
        """The upstream commits that the base's release branch says it has copied."""
        return self._backports().named if self._read_release() else []

    def reverted_on_release(self) -> list[ObjectId]:
        """The upstream commits that the base's release branch has reverted."""
        commits = self._backports().reverts if self._read_release() else []
        self.reach({sha for commit in commits for sha in trailers.reverted_by_git(commit.message)})
        names = {name for commit in commits for name in wording.names_in(commit)}
        named = set(self._session.chains.citations.with_names(names))
        return [commit for commit in named if self.presence(commit) is Presence.REVERTED]

    def reach(self, named: Iterable[ObjectId]) -> None:
        """Get upstream's history as far back as these commits, for those that are upstream's."""
        upstream, scratch = self._session.upstream, self._session.scratch
        for commit in named:
            # The SHA may be one of the fork's own, from before a rebase. Asking costs a request.
            question = f"unknown {upstream.mirror.name} {self._base.commit} {commit}"
            if commit in upstream.graph or scratch.cache.get(question):
                continue
            try:
                upstream.mirror.fetch_commits([commit])
                upstream.reach(scratch.commit(commit).committed - 1)
            except FetchError as error:
                if "not our ref" in str(error):
                    scratch.cache.put(question, b"yes")

    def _read_release(self) -> bool:
        """Fetch the base's branch back to where it leaves upstream's. False if it is no release."""
        upstream = self._session.upstream
        if self._history is upstream or not self._base.is_fetched:
            return False
        if not upstream.mirror.can_fetch or self._history.mirror is not upstream.mirror:
            return False
        self._history.update(since=self._base.time - 1)
        upstream.last_shared(self._history)
        return True

    def _backports(self) -> Backports:
        graphs = self._history.graph, self._session.upstream.graph
        if graphs not in self._indexed:
            found = Backports(self._session, self._trials, self._history, self._base.commit)
            self._indexed = {graphs: found}
        return self._indexed[graphs]

    def _judge_backport(self, commit: ObjectId) -> Presence:
        if not (copy := self.backport_of(commit)):
            return Presence.ABSENT
        patch = self._backports().patches.patch(copy)
        base = self._base.tree_builder(self._session.scratch)
        if self._trials.is_in(patch, base):
            return Presence.BASE
        if self._trials.is_missing_from(patch, base) or self._was_reverted(patch, copy):
            return Presence.REVERTED
        return Presence.BASE

    def _is_too_new(self, commit: Commit | Summary) -> bool:
        return self._base.is_fetched and commit.committed > self._base.time + DAY

    @cached_property
    def last_merged(self) -> ObjectId:
        """The newest commit of upstream's mainline that the base has, or else the oldest known."""
        upstream = self._session.upstream
        while True:
            mainline = upstream.graph.mainline
            if found := next(filter(self.descends_from, reversed(mainline)), None):
                return found.id
            too_far = mainline[0].committed < self._base.time - _LONGEST_LAG
            if self._unreachable or too_far or not upstream.deepen():
                return mainline[0].id

    @cached_property
    def _history(self) -> History:
        if self._base.commit in self._session.upstream.graph:
            return self._session.upstream
        # A second history of one mirror would cut the first short, and fetch it again.
        branch = self._session.base_history
        if branch.is_read and self._base.commit in branch.graph:
            return branch
        source = self._base.source
        mirror = source if isinstance(source, Mirror) else self._session.base_mirror
        return History(mirror, self._base.commit)

    def descends_from(self, commit: Commit | Summary) -> bool:
        """Whether an upstream commit is an ancestor of the base."""
        upstream = self._session.upstream
        if self._unreachable or commit.id not in upstream.graph:
            return False
        if self._history is not upstream:
            if self._is_too_new(commit):
                return False
            try:
                self._history.update(since=min(commit.committed, self._base.time) - 1)
                self._history.reach(commit.committed - 1)
            except FetchError as error:
                self._unreachable = True
                log.debug("%s", error)
                log.warning(
                    "The history of the base %s is not to be had from %s, so only content shows "
                    "what the base holds. `syncer doctor` says more.",
                    short(self._base.commit),
                    self._history.mirror.name,
                )
                return False
        elif commit.committed < self._base.time:
            upstream.reach(commit.committed)
        if self._graph is not self._history.graph:
            self._graph = self._history.graph
            self._ancestors = self._graph.ancestors(self._base.commit)
        return commit.id in self._ancestors

    def _was_reverted(self, patch: Patch, copy: ObjectId) -> bool:
        """Whether a commit of the base's own branch has taken back its copy of upstream's patch."""
        scratch, base = self._session.scratch, self._base
        paths = source_paths(patch, self._session.fork.tests)
        if lines_left(scratch, patch, base.tree_builder(scratch), paths).share > HALF:
            return False
        edits = partial(Patches(scratch, self._history.mirror).editing, copy, base.commit)
        revert = survival(scratch, patch, paths, edits, says_revert).revert
        return revert is not None and revert not in self._session.upstream.graph
