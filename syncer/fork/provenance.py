"""Which upstream commits each of the fork's commits holds. Every command asks here.

The evidence has an order: a `cherry picked from` trailer, then a SHA, PR or title in the message
that content bears out, then content alone. `matching` has the rule for one pair of commits.
"""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache, cached_property
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

from syncer.files import digest
from syncer.fork import trailers
from syncer.fork.matching import Evidence, Match, Matcher
from syncer.fork.patch_stack import ForkPatch
from syncer.fork.presence import Presence
from syncer.git.lines import load_lines
from syncer.git.objects import Commit, ObjectId
from syncer.upstream import wording
from syncer.upstream.history import DAY

if TYPE_CHECKING:
    from syncer.fork.state import ForkState

# How long before a patch was written its upstream commit may have landed, if the base is newer.
_LEAD = 30 * DAY
_LONGEST_LOOK_BACK = 365 * DAY
# git takes longer to match so many paths than to list what every commit edits.
_MANY_PATHS = 1000


class HeldBy(NamedTuple):
    """A commit of the fork that holds an upstream commit."""

    pick: ForkPatch
    match: Match


class Provenance:
    """Answers in both directions, for the history of one commit of the fork."""

    def __init__(self, state: ForkState) -> None:
        self._state, self._session, self._history = state, state.session, state.history
        self._repo = state.session.fork.config.upstream.repo
        self.matcher = Matcher(state.session.scratch, state.trials, state.session.fork.tests)
        self._matches: dict[ObjectId, dict[ObjectId, Match | None]] = defaultdict(dict)
        self._suspects: dict[object, dict[ObjectId, set[ObjectId]]] = {}
        self._searched: set[ObjectId] = set()
        self._stored: dict[ObjectId, tuple[ObjectId, ObjectId]] = {}
        """The first and last of upstream's commits that an earlier run compared each with."""
        self._names_in, self._names_of = cache(_names_in), cache(self._upstream_names)
        self._is_trailed = cache(self._has_telling_trailers)

    def sources(self, commit: Commit) -> list[ObjectId]:
        """The upstream commits that one of the fork's holds, in upstream's order."""
        self.search([commit])
        held = [source for source in list(self._matches[commit.id]) if self._holds(commit, source)]
        return self._session.upstream.graph.ordered({*held, *self._landed_since(commit)})

    def picks_of(self, source: ObjectId) -> list[HeldBy]:
        """The fork's commits that hold an upstream commit, undone or not. The newest is first."""
        rivals = (*self.naming(source), *self._editing(source))
        found = {commit.id: commit for commit in rivals if self._holds(commit, source)}
        return [
            HeldBy(self._history.patch(found[commit]), match)
            for commit in sorted(found, key=self._history.position.__getitem__)
            if (match := self._matches[commit][source])
        ]

    def naming(self, source: ObjectId) -> list[Commit]:
        """The fork's commits whose messages have an upstream commit's SHA, PR or title."""
        named = {c for name in self._names_of(source) for c in self._by_name.get(name, ())}
        return sorted(named, key=lambda commit: self._history.position[commit.id])

    def own_copy_of(self, source: ObjectId) -> Commit | None:
        """A commit that makes the same edit as an upstream one, but is the fork's own work."""
        same = (commit for commit in self._editing(source) if self._match(commit, source))
        return next((commit for commit in same if self._is_own_work(commit, source)), None)

    def trailer_sources(self, commit: Commit) -> list[ObjectId]:
        """What a commit's trailers name, on upstream's branch or not."""
        return trailers.own_picked_from(commit.message, self._session.upstream_message)

    def base_sources(self, commit: Commit) -> list[ObjectId]:
        """What a commit's trailers name of the base's own branch, such as amd-staging."""
        session, history = self._session, self._session.base_history
        others = [one for one in self.trailer_sources(commit) if one not in session.upstream.graph]
        if not others or history is session.upstream or not history.is_cached:
            return []
        if history.mirror.can_fetch:
            history.reach(self._earliest_source(commit))
        return [source for source in others if source in history.graph]

    def trailer_picks(self, pr: int) -> list[ForkPatch]:
        """The carried picks whose trailers name a PR, oldest first. Upstream is not asked."""
        named = self._by_name.get(f"#{pr}", [])[::-1]
        picks = (commit for commit in named if pr in trailers.pulls(commit.message, self._repo))
        carried = (commit for commit in picks if commit.id in self._state.stack.ids)
        return [self._history.patch(c) for c in carried if not self._state.reverts.of_patch(c.id)]

    def unmerged_picks(self, pr: int) -> list[ForkPatch]:
        """The carried picks that were made from a PR before it had landed, oldest first."""
        # This look at the messages nearly always spares working out what is carried.
        if not any(trailers.head(commit.message) for commit in self._by_name.get(f"#{pr}", ())):
            return []
        return [
            pick
            for pick in self.trailer_picks(pr)
            if trailers.head(pick.commit.message)
            and trailers.pulls(pick.commit.message, self._repo) == [pr]
        ]

    def search(self, commits: Sequence[Commit]) -> None:
        """Work out all the sources of these commits, or of what upstream has gained, in a batch."""
        commits = [commit for commit in commits if commit.id not in self._searched]
        if not commits:
            return
        upstream, memo = self._session.upstream, self._session.scratch.cache
        if upstream.mirror.can_fetch:
            upstream.reach(min(map(self._earliest_source, commits)))
        graph, by_start = upstream.graph, defaultdict[int, list[Commit]](list)
        memo.load(map(self._question, commits))
        for commit in commits:
            by_start[self._compared_before(commit)].append(commit)
        by_start.pop(len(graph.commits), None)
        for start, group in by_start.items():
            self._compare_all(group, start)
            for commit in group:
                found = {s: m for s, m in self._matches[commit.id].items() if m and s in graph}
                record = [graph.commits[0].id, upstream.tip, found]
                memo.put(self._question(commit), json.dumps(record).encode())
        self._searched.update(commit.id for commit in commits)
        held = {s for commit in commits for s, match in self._matches[commit.id].items() if match}
        self._session.chains.prepare((source for source in held if source in graph), "sources")

    def suspects(self, commits: Sequence[Commit], start: int = 0) -> dict[Commit, set[ObjectId]]:
        """What these name or share files with, of upstream's commits from a position on."""
        graph = self._session.upstream.graph
        key = (graph.commits[0].id, graph.commits[start].id)
        known = self._suspects.setdefault(key, {})
        new = [commit for commit in commits if commit.id not in known]
        editing = self._editing_the_same_files([c for c in new if not self._is_trailed(c)], start)
        for commit in new:
            named = (source for source in self._named_by(commit) if source in graph)
            known[commit.id] = editing[commit.id] | {s for s in named if graph.position[s] >= start}
        return {commit: known[commit.id] for commit in commits}

    def _compared_before(self, commit: Commit) -> int:
        """Read an earlier run's matches, and return how many of upstream's commits they cover."""
        graph = self._session.upstream.graph
        if commit.id not in self._stored:
            record = self._session.scratch.cache.get(self._question(commit))
            first, last, known = json.loads(record or "[0, 0, {}]")
            if first != graph.commits[0].id or last not in graph:
                return 0
            self._stored[commit.id] = first, last
            for source, (evidence, *rest) in known.items():
                self._matches[commit.id][source] = Match(Evidence(evidence), *rest)
        first, last = self._stored[commit.id]
        return graph.position.get(last, -1) + 1 if first == graph.commits[0].id else 0

    def _question(self, commit: Commit) -> str:
        return f"sources {self.settings} {commit.id}"

    def _compare_all(self, commits: Sequence[Commit], start: int) -> None:
        """Compare these commits with upstream's, from a position in its history onwards."""
        session, suspects = self._session, self.suspects(commits, start)
        sources = sorted({source for found in suspects.values() for source in found})
        session.patches.load(sources)
        ours = [self._history.patch(commit).patch for commit in commits if suspects[commit]]
        for patches in filter(None, (ours, list(map(session.patches.patch, sources)))):
            changes = (change for patch in patches for change in patch.changes)
            load_lines(session.scratch, changes, patches[0].source)
        pairs = [(commit, source) for commit in commits for source in suspects[commit]]
        session.scratch.fetching_together(pairs, lambda pair: self._match(*pair))

    def _editing_the_same_files(
        self, commits: Sequence[Commit], start: int
    ) -> dict[ObjectId, set[ObjectId]]:
        """For each commit, those of upstream's that edit no source file but its own."""
        upstream, patches = self._session.upstream, self._session.patches
        found, graph = defaultdict[ObjectId, set[ObjectId]](set), upstream.graph
        paths = {commit.id: self._history.patch(commit).patch.paths for commit in commits}
        if not any(paths.values()):
            return found
        since = min(map(self._earliest_source, commits))
        older = (
            c
            for c in reversed(graph.mainline)
            if c.committed < since or graph.position[c.id] < start
        )
        revisions = [upstream.tip, *(f"^{commit.id}" for commit in islice(older, 1))]
        wanted = sorted(set[str]().union(*paths.values()))
        edits = upstream.mirror.touching(revisions, wanted if len(wanted) < _MANY_PATHS else ())
        # The oldest commit of a shallow history seems to add every file.
        edits = [source for source in edits if graph[source].parents]
        patches.load(edits)
        by_path = defaultdict(list)
        for source in edits:
            if required := self.matcher.required_paths(patches.patch(source)):
                by_path[min(required)].append((source, required))
        for commit, own in paths.items():
            found[commit] = {s for path in own for s, required in by_path[path] if required <= own}
        return found

    def _editing(self, source: ObjectId) -> list[Commit]:
        """The commits, since the base or still carried, that edit all of a commit's source."""
        state = self._state
        if not self._history.commits:
            return []
        required = self.matcher.required_paths(self._session.patches.patch(source))
        if not required:
            return []
        is_patched = state.vendored_tree.file(min(required)) != state.base_tree.file(min(required))
        index = self._carried_by_path if is_patched else self._since_base_by_path
        return [one.commit for one in index.get(min(required), ()) if required <= one.patch.paths]

    def _holds(self, commit: Commit, source: ObjectId) -> bool:
        match = self._match(commit, source)
        if not match or match.evidence is Evidence.TRAILER:
            return bool(match)
        # A reland is much like its first version, and a commit holds the one that fits best.
        chain = self._session.chains.holding(source)[0]
        alike = chain.commits[chain.commits.index(source) % 2 :: 2]
        fits = {other: found for other in alike[::-1] if (found := self._match(commit, other))}
        best = max(fits, key=lambda other: (fits[other].score, fits[other].evidence))
        return best == source and not self._is_own_work(commit, source)

    def _is_own_work(self, commit: Commit, source: ObjectId) -> bool:
        """Whether a commit only looks like a pick, and is the fork's own wish for that code."""
        match, state = self._matches[commit.id][source], self._state
        if not match or match.evidence is Evidence.TRAILER:
            return False
        if state.ancestry.presence(source) is Presence.BASE:
            return self._history.patch(commit).follows_base or commit.id in state.stack.ids
        chain = self._session.chains.holding(source)[0]
        if source not in chain.versions and self._came_first(commit, source):
            return match.evidence < Evidence.SHA_OR_PR
        if not (later := chain.after(source)):
            return False
        if source not in chain.versions:
            # Any revert of a change has its title.
            return match.evidence < Evidence.SHA_OR_PR
        revert, written = self._session.upstream.graph[later[0]], commit.author.time
        if match.evidence is Evidence.CONTENT:
            return (
                not self._session.patches.commit(source).author.time <= written <= revert.committed
            )
        says_reland = (
            wording.subject_kind(commit.subject) == "reland" and source == chain.commits[0]
        )
        return written > revert.committed and (says_reland or state.ancestry.descends_from(revert))

    def _came_first(self, commit: Commit, revert: ObjectId) -> bool:
        """Whether the fork reverted a change by itself, before upstream did."""
        theirs = self._session.patches.commit(revert)
        is_copy = commit.author == theirs.author and commit.subject.endswith(theirs.subject)
        is_earlier = commit.author.time <= theirs.committed and not is_copy
        return is_earlier or bool(trailers.reverted(commit.message))

    def _match(self, commit: Commit, source: ObjectId) -> Match | None:
        known, position = self._matches[commit.id], self._session.upstream.graph.position
        is_searched = source in position and (
            commit.id in self._searched or position[source] < self._compared_before(commit)
        )
        if source not in known and not is_searched:
            known[source] = self._compare(commit, source)
        return known.get(source)

    def _compare(self, commit: Commit, source: ObjectId) -> Match | None:
        patches, sources = self._session.patches, self.trailer_sources(commit)
        if source in sources:
            evidence = Evidence.TRAILER
            if len(sources) == 1 and trailers.differences(commit.message):
                return Match(evidence, 1, 0)
        elif self._is_trailed(commit):
            return None
        elif shared := self._names_in(commit) & self._names_of(source):
            evidence = Evidence.SHA_OR_PR if any(n[0] != " " for n in shared) else Evidence.TITLE
        elif patches.commit(source).committed >= self._earliest_source(commit):
            evidence = Evidence.CONTENT
        else:
            return None
        return self.matcher.match(
            self._history.patch(commit).patch, patches.patch(source), evidence
        )

    def _has_telling_trailers(self, commit: Commit) -> bool:
        """Whether trailers tell all: they name upstream's commits, or an open PR's."""
        graph = self._session.upstream.graph
        sources = self.trailer_sources(commit)
        return any(source in graph for source in sources) or bool(trailers.head(commit.message))

    def _landed_since(self, commit: Commit) -> list[ObjectId]:
        """What has landed of a PR that was picked while it was open."""
        numbers = (
            trailers.pulls(commit.message, self._repo) if trailers.head(commit.message) else []
        )
        return [c for number in numbers for c in self._session.chains.citations.commits_of(number)]

    def _earliest_source(self, commit: Commit) -> int:
        """The time before which a commit's source is not sought by content."""
        base = self._state.base.time
        if self._is_trailed(commit):
            return base
        return max(min(commit.author.time - _LEAD, base), base - _LONGEST_LOOK_BACK)

    def _named_by(self, commit: Commit) -> Iterable[ObjectId]:
        citations = self._session.chains.citations
        if self._is_trailed(commit):
            return self.trailer_sources(commit)
        found: list[ObjectId] = []
        for name in self._names_in(commit):
            if name[0] == "#":
                found += citations.commits_of(int(name[1:]))
            else:
                found += citations.titled(name[1:]) if name[0] == " " else citations.with_sha(name)
        return found

    def _upstream_names(self, source: ObjectId) -> set[str]:
        """The names by which a message may point to an upstream commit."""
        title = wording.title_of(self._session.patches.commit(source).subject)
        pr = self._session.chains.citations.pr(source)
        return {f" {title}", source[: wording.SHORTEST_SHA], *([f"#{pr}"] if pr else [])}

    @cached_property
    def _by_name(self) -> dict[str, list[Commit]]:
        found = defaultdict(list)
        for commit in self._history.commits:
            for name in self._names_in(commit):
                found[name].append(commit)
        return found

    @cached_property
    def _since_base_by_path(self) -> dict[str, list[ForkPatch]]:
        return _by_path(self._history.since_base)

    @cached_property
    def _carried_by_path(self) -> dict[str, list[ForkPatch]]:
        return _by_path(self._history.patch(one.commit) for one in self._state.patches_in_play)

    @cached_property
    def settings(self) -> str:
        """Names all that a cached comparison rests on, apart from the two commits."""
        config = self._session.fork.config
        rules = config.pick.tests, self._session.scratch.settings
        return digest([*rules, config.fork.prefix, self._repo, self._state.base.time])


def _names_in(commit: Commit) -> set[str]:
    """A message's PR numbers as `#N`, the starts of its SHAs, and its title after a space."""
    numbers, shas = wording.numbers_and_shas(commit.message)
    title = f" {wording.title_of(commit.subject)}"
    short_shas = (sha[: wording.SHORTEST_SHA] for sha in shas)
    return {title, *(f"#{n}" for n in numbers), *short_shas} - {" "}


def _by_path(patches: Iterable[ForkPatch]) -> dict[str, list[ForkPatch]]:
    found = defaultdict(list)
    for one in patches:
        for path in one.patch.paths:
            found[path].append(one)
    return found
