"""Finds the versions of an upstream commit that other branches have adapted already.

A conflict on one release is usually the conflict that someone resolved for the next. So the fork's
other targets are searched, nearest first, and then upstream's own release branches.
"""

import logging
import re
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from syncer.errors import UsageError
from syncer.fork import targets, trailers
from syncer.fork.ancestry import Backports
from syncer.fork.state import ForkState
from syncer.git.command import FetchError
from syncer.git.objects import Commit, ObjectId, Patch
from syncer.git.tree_builder import TreeBuilder
from syncer.patches.compare import Overlap
from syncer.patches.lines import HALF
from syncer.sequencer.steps import PickOptions
from syncer.upstream import wording

log = logging.getLogger(__name__)


class _Branch(NamedTuple):
    """Another target, or a local branch of picks that is on its way to one."""

    target: str
    tip: ObjectId
    is_target: bool


class Adaptation(NamedTuple):
    """Another branch's version of an upstream commit."""

    commit: Commit
    patch: Patch
    branch: str
    """The target or the release that it was made for, as messages name that."""
    holder: _Branch | None
    """The fork's branch that has it. None for a backport of upstream's."""


class Adaptations:
    """The other versions of upstream's commits, as seen from one commit of the fork."""

    def __init__(self, state: ForkState, options: PickOptions) -> None:
        self._state, self._session, self._options = state, state.session, options
        self._found: dict[ObjectId, tuple[list[Adaptation], Iterator[Adaptation]]] = {}
        self._states: dict[_Branch, ForkState | None] = {}

    def of(self, source: ObjectId) -> Iterator[Adaptation]:
        """The candidates, best first. Each costs a search, so take only as many as are needed."""
        known, rest = self._found.setdefault(source, ([], self._search(source)))
        yield from known[:]
        for adaptation in rest:
            known.append(adaptation)
            yield adaptation

    def is_sound(self, adaptation: Adaptation, source: ObjectId) -> bool:
        """Whether a candidate holds this commit and no other, and its branch has kept it."""
        if not adaptation.holder:
            return True
        if not (holder := self._state_of(adaptation.holder)):
            return False
        session, commit, provenance = self._session, adaptation.commit, holder.provenance
        patch = session.patches.patch(source)

        def holds(upstreams: ObjectId) -> bool:
            return any(held.pick.commit == commit for held in provenance.picks_of(upstreams))

        if named := provenance.trailer_sources(commit):
            is_alone = named == [source]
        else:
            numbers = (name for name in wording.names_in(commit) if name.startswith("#"))
            others = set(session.chains.citations.with_names(numbers))
            overlap = Overlap(session.scratch, adaptation.patch, patch, session.fork.tests, True)
            is_alone = overlap.in_source.repeated >= HALF and not any(map(holds, others - {source}))
        return is_alone and holds(source) and holder.contains.by_history(source, patch).is_held

    def _search(self, source: ObjectId) -> Iterator[Adaptation]:
        if self._options.reuse == "none":
            return
        try:
            found = {branch: self._naming(branch, source) for branch in self._branches}
            seen = set[ObjectId]()
            for branch in self._nearest_first([branch for branch in found if found[branch]]):
                for commit in found[branch]:
                    # Until it is merged, nobody has reviewed a machine's guess.
                    is_guess = trailers.holds_a_guess(commit.message)
                    is_trusted = branch.is_target or self._options.resolve or not is_guess
                    if is_trusted and commit.id not in seen:
                        seen.add(commit.id)
                        yield Adaptation(commit, self._patch(branch, commit), branch.target, branch)
            yield from self._on_releases(source)
        except FetchError as error:
            log.info("Not every branch was searched for a version that applies. %s", error)

    def _naming(self, branch: _Branch, source: ObjectId) -> list[Commit]:
        """A branch's own patches whose messages may name an upstream commit, newest first."""
        session, layout = self._session, self._session.fork.layout
        if not layout.commits_are_patches:
            holder = self._state_of(branch)
            return holder.provenance.naming(source) if holder else []
        # Working out what a branch holds is slow, and one `git log` spares that for most.
        title = wording.title_of(session.patches.commit(source).subject)
        pr = self._state.chains.citations.pr(source)
        names = (".*".join(re.findall(r"[a-z\d]+", title)), source[: wording.SHORTEST_SHA])
        greps = (f"--grep={name}" for name in (*names, pr and f"(#|/){pr}") if name)
        span = (branch.tip, f"^{self._state.tip}")
        return [
            commit
            for commit in session.fork.repo.commits("--no-merges", "-i", "-E", *greps, *span)
            if commit.parents
            and commit.id not in session.upstream.graph
            and not layout.synced_to(commit)
        ]

    def _patch(self, branch: _Branch, commit: Commit) -> Patch:
        """What one of a branch's patches does to upstream's source."""
        scratch, fork = self._session.scratch, self._session.fork
        if not fork.layout.commits_are_patches and (holder := self._state_of(branch)):
            return holder.history.patch(commit).patch
        before, after = (scratch.tree_of(c, fork.prefix) for c in (commit.parents[0], commit.id))
        return scratch.diff(before, after, fork.repo)

    def _nearest_first(self, branches: list[_Branch]) -> list[_Branch]:
        """Sort branches by the number of commits that part each from the fork's commit."""
        git, ours = self._session.fork.repo.git, self._state.tip

        def distance(branch: _Branch) -> int:
            return int(git.text("rev-list", "--count", f"{ours}...{branch.tip}"))

        return sorted(branches, key=distance) if branches[1:] else branches

    @cached_property
    def _branches(self) -> list[_Branch]:
        fork, repo = self._session.fork, self._session.fork.repo
        takes_local = self._options.reuse == "any"
        names = sorted(repo.branch_names())
        local = repo.resolve_all([f"refs/heads/{name}" for name in names])
        pushed = repo.resolve_all([f"refs/remotes/{repo.home_remote}/{name}" for name in names])
        found: dict[ObjectId, _Branch] = {}
        for name in names:
            own = local.get(f"refs/heads/{name}")
            if targets.is_configured(fork, name) and not name.startswith(targets.OURS):
                remote = pushed.get(f"refs/remotes/{repo.home_remote}/{name}")
                tips = (own, remote) if takes_local else (remote or own,)
                found |= {tip: _Branch(name, tip, True) for tip in tips if tip}
            elif own and takes_local and (target := targets.recorded_target(fork, name)):
                found.setdefault(own, _Branch(target, own, False))
        # Whoever picks again for the same target may be doing so to be rid of the first result.
        return [branch for branch in found.values() if branch.target != fork.target]

    def _state_of(self, branch: _Branch) -> ForkState | None:
        if branch not in self._states:
            session = self._session.for_target(self._session.fork.for_target(branch.target))
            try:
                self._states[branch] = ForkState(session, branch.tip)
            except (UsageError, FetchError) as error:
                log.debug("%s is not searched. %s", branch.target, error)
                self._states[branch] = None
        return self._states[branch]

    def _on_releases(self, source: ObjectId) -> Iterator[Adaptation]:
        """Upstream's own backports of a commit, those on the trees most like the fork's first."""
        session, state = self._session, self._state
        if source not in session.upstream.graph:
            return
        landed, found = session.upstream.graph[source], []
        for history in map(
            session.releases.history, session.releases.moved_since(landed.committed)
        ):
            if history.holds(landed):
                continue
            backports = Backports(session, state.trials, history, history.tip)
            tip = TreeBuilder(session.scratch, session.scratch.tree_of(history.tip), history.mirror)
            for copy in backports.of(source)[-1:]:
                commit, patch = backports.patches.commit(copy), backports.patches.patch(copy)
                named = trailers.own_picked_from(commit.message, session.upstream_message)
                own_paths = session.patches.patch(source).paths
                is_alone = named == [source] if named else patch.paths <= own_paths
                if is_alone and not state.trials.is_missing_from(patch, tip):
                    found.append(Adaptation(commit, patch, f"upstream's {history.branch}", None))
        if found[1:]:
            ours = state.vendored_tree.copy().write()
            drift = session.scratch.diff
            found.sort(key=lambda one: len(drift(ours, one.patch.before, one.patch.source).changes))
        yield from found
