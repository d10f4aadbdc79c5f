"""Which upstream commits each carried patch holds, also where it was picked by hand."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cached_property

from syncer.fork import trailers
from syncer.fork.carried import ForkPatch
from syncer.fork.series import Layer, Series
from syncer.fork.state import ForkState
from syncer.git.lines import NEARLY_ALL, changed_lines
from syncer.git.objects import Commit, ObjectId, Patch
from syncer.git.tree_builder import TreeBuilder, part_of
from syncer.upstream.chains import Chain, Chains
from syncer.upstream.citations import Citations
from syncer.upstream.history import DAY
from syncer.upstream.patches import Patches
from syncer.upstream.wording import plain_title

# How long before a patch was written its upstream commit may have landed.
_LEAD = 30 * DAY
_LONGEST_LOOK_BACK = 365 * DAY
_HALF = 0.5
_MANY_LINES = 6


class Origins:
    def __init__(self, state: ForkState, series: Series) -> None:
        self._state, self._patches = state, state.session.patches
        upstream, fork, layers = state.session.upstream, state.session.fork, series.layers
        self._repo = fork.config.upstream.repo
        self._tests = fork.tests
        self._since = state.base.time
        self.buried = _picks_under(state, series.unexplained.paths)
        """The picks of any age whose files now hold unexplained differences."""
        commits = [layer.commit for layer in layers] + [pick.commit for pick in self.buried]
        if unknown := [commit for commit in commits if not self._by_trailer(commit)]:
            written = min(commit.author.time for commit in unknown) - _LEAD
            self._since = max(min(written, self._since), self._since - _LONGEST_LOOK_BACK)
        if upstream.mirror.can_fetch:
            upstream.reach(self._since)
        self._citations = state.follow((), "nothing").citations
        self._found = {one: [*self._by_trailer(one.commit), *self._by_pull(one)] for one in layers}
        self._from_base = {one: self._picked_from_the_base(one) for one in layers}
        self.guessed = {one for one in layers if not (self._found[one] or self._from_base[one])}
        """Those that only their content can tell about."""
        self._guess([layer for layer in layers if layer in self.guessed and layer.patch.changes])
        sources = sorted({commit for found in self._found.values() for commit in found})
        state.follow(sources, "carried")
        state.prefetch(list(map(self._patches.patch, sources)))

    def of(self, layer: Layer) -> list[ObjectId]:
        """Those on upstream's branch, in its order, and then those on the base's."""
        ordered = self._state.session.upstream.graph.ordered(set(self._found[layer]))
        return [*ordered, *self._from_base[layer]]

    def chain(self, source: ObjectId) -> Chain:
        is_upstreams = source in self._state.session.upstream.graph
        return (self._state.chains if is_upstreams else self._base_chains).holding(source)[0]

    def patch(self, source: ObjectId) -> Patch:
        is_upstreams = source in self._state.session.upstream.graph
        return (self._patches if is_upstreams else self._base_patches).patch(source)

    def came_first(self, layer: Layer, source: ObjectId) -> bool:
        """Whether the fork wrote it before upstream did, with no word of upstream's commit."""
        return (
            layer in self.guessed
            and layer.commit.author.time < self._patches.commit(source).author.time
            and source not in self._named_by(layer)
        )

    @cached_property
    def _base_patches(self) -> Patches:
        return Patches(self._state.session.scratch, self._state.session.base_mirror)

    @cached_property
    def _base_chains(self) -> Chains:
        session = self._state.session
        citations = Citations(session.base_history, session.fork.base_repo, {})
        return Chains(session.base_history, citations, self._base_patches)

    def _by_trailer(self, commit: Commit) -> list[ObjectId]:
        graph = self._state.session.upstream.graph
        return [source for source in trailers.picked_from(commit.message) if source in graph]

    def _picked_from_the_base(self, layer: Layer) -> list[ObjectId]:
        session = self._state.session
        history, named = session.base_history, trailers.picked_from(layer.commit.message)
        others = [source for source in dict.fromkeys(named) if source not in session.upstream.graph]
        if not others or history is session.upstream or not history.is_cached:
            return []
        if history.mirror.can_fetch:
            history.reach(self._since)
        return [source for source in others if source in history.graph]

    def _by_pull(self, layer: Layer) -> list[ObjectId]:
        """What has landed of a PR that was picked while it was open."""
        message = layer.commit.message
        numbers = trailers.pulls(message, self._repo) if trailers.head(message) else []
        return [commit for number in numbers for commit in self._citations.commits_of(number)]

    def _guess(self, layers: Sequence[Layer]) -> None:
        if not layers:
            return
        upstream = self._state.session.upstream
        mainline = upstream.graph.mainline
        start = next((c for c in reversed(mainline) if c.committed < self._since), mainline[0])
        paths = sorted({path for layer in layers for path in layer.patch.paths})
        edits = upstream.mirror.edits_since(upstream.tip, start.id, paths)
        named = {layer: self._named_by(layer) for layer in layers}
        self._patches.load([*edits, *(c for found in named.values() for c in found)], "origins")
        by_path = defaultdict(set)
        for commit in edits:
            for path in self._patches.patch(commit).paths:
                by_path[path].add(commit)
        suspects = {
            layer: {c for p in layer.patch.paths for c in by_path[p] if self._fits(c, layer)}
            for layer in layers
        }
        wanted = {c for layer in layers for c in (*suspects[layer], *named[layer])}
        self._state.prefetch(list(map(self._patches.patch, wanted)))
        scratch = self._state.session.scratch
        scratch.need(
            {b for layer in layers for b in layer.patch.blobs}, self._state.vendored_tree.source
        )
        for layer in layers:
            self._found[layer] = [
                commit
                for commit in suspects[layer] | named[layer]
                if self._holds(layer, commit, is_named=commit in named[layer])
            ]

    def _named_by(self, layer: Layer) -> set[ObjectId]:
        citations, message = self._citations, layer.commit.message
        found = set(citations.titled(plain_title(layer.commit.subject))[-3:])
        for number in re.findall(r"(?:#|/pull/)(\d{1,9})\b", message):
            found.update(citations.commits_of(int(number)))
        for sha in re.findall(r"\b[0-9a-f]{7,40}\b", message):
            found.update(citations.with_sha(sha))
        return found

    def _fits(self, commit: ObjectId, layer: Layer) -> bool:
        """A pick by hand may leave out the tests."""
        paths = self._patches.patch(commit).paths
        return ({path for path in paths if path not in self._tests} or paths) <= layer.patch.paths

    def _holds(self, layer: Layer, commit: ObjectId, is_named: bool) -> bool:
        scratch, trials = self._state.session.scratch, self._state.trials
        ours, theirs = layer.patch, self._patches.patch(commit)
        shared = ours.paths & theirs.paths
        our_lines, their_lines = (changed_lines(scratch, patch, shared) for patch in (ours, theirs))
        share = their_lines.share_in(our_lines)
        # A message may name the commit that the patch fixes or undoes, so a name is not enough.
        if is_named and share >= _HALF and (their_lines.added & our_lines.added or share == 1):
            return True
        if not shared or (share < NEARLY_ALL and not set(ours.changes) >= set(theirs.changes)):
            return False
        # An edit to a neighbouring line hides a pick from a merge, and so many lines are no chance.
        if share == 1 and their_lines.removed.total() + their_lines.added.total() >= _MANY_LINES:
            return True
        theirs = part_of(scratch, theirs, shared)
        before, after = (
            TreeBuilder(scratch, tree, ours.source) for tree in (ours.before, ours.after)
        )
        return trials.is_in(theirs, after) and not trials.is_in(theirs, before)


def _picks_under(state: ForkState, paths: Collection[str]) -> list[ForkPatch]:
    inventory = state.presence.inventory
    picks = (pick for source in inventory.picked for pick in inventory.picks_of(source))
    return [p for p in dict.fromkeys(picks) if not p.patch.paths.isdisjoint(paths)] if paths else []
