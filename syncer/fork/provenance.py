"""Which upstream commits each of the fork's commits holds, and which of the base's it undoes.

Messages and shared files nominate pairs of commits, and `patches` judges each pair by its lines.
The strongest claim is a trailer, then a SHA or a PR, then a title, then content alone.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

from syncer.files import digest
from syncer.fork import trailers
from syncer.fork.ancestry import Presence
from syncer.fork.patch_stack import Divergence, ForkPatch
from syncer.git.objects import Commit, FileChange, ObjectId, Patch, Source, Summary
from syncer.patches.compare import Claim, Match, Matcher, Overlap, source_paths
from syncer.patches.lines import load_lines
from syncer.upstream import wording
from syncer.upstream.chains import Chains
from syncer.upstream.citations import claim_of
from syncer.upstream.history import DAY
from syncer.upstream.wording import says_revert

# How long before a patch was written its upstream commit may have landed, if the base is newer.
_LEAD = 30 * DAY
_LONGEST_LOOK_BACK = 365 * DAY
# What every commit edits is listed once, but the commits that edit some paths are sought again
# whenever the fork gains a path. So that search pays only for few paths in a long history.
_MANY_PATHS, _LONG_HISTORY = 1000, 5000


Claims = Mapping[Commit, Mapping[ObjectId, Claim]]
"""For some of the fork's commits, what each claims about some of upstream's."""


class HeldBy(NamedTuple):
    """A commit of the fork that holds an upstream commit."""

    pick: ForkPatch
    match: Match


class Provenance:
    """Finds the picks in the history of one commit of the fork, and the sources of each."""

    def __init__(self, state: Divergence) -> None:
        self._state, self._session, self._history = state, state.session, state.history
        self._repo, self._tests = state.session.fork.config.upstream.repo, state.session.fork.tests
        self.matcher = Matcher(state.session.scratch, state.trials, self._tests)
        self._matches = defaultdict[Commit, dict[ObjectId, Match | None]](dict)
        self._suspects: dict[Commit, set[ObjectId]] = {}
        self._matched: dict[Commit, list[ObjectId]] = {}
        self._names_of = cache(lambda s: state.chains.citations.names_of(self._summary(s)))
        self._committed = cache(lambda source: self._summary(source).committed)
        self._trailed = cache(
            lambda c: trailers.own_picked_from(c.message, state.session.upstream_message)
        )
        self._is_trailed = cache(self._has_telling_trailers)
        self._held_by = cache(self._find_sources)

    def sources(self, commit: Commit) -> list[ObjectId]:
        """The upstream commits that one of the fork's holds, in upstream's order."""
        self.search([commit])
        return self._held_by(commit, self._session.chains)

    def picks_of(self, source: ObjectId) -> list[HeldBy]:
        """The fork's commits that hold an upstream commit, undone or not. The newest is first."""
        rivals = {*self.naming(source), *self._editing(source)}
        return [
            HeldBy(self._history.patch(commit), match)
            for commit in sorted(rivals, key=lambda commit: self._history.position[commit.id])
            if (match := self._match(commit, source))
            and self._version_held(commit, source) == source
        ]

    def naming(self, source: ObjectId) -> list[Commit]:
        """The fork's commits whose messages have an upstream commit's SHA, PR or title."""
        named = {c for name in self._names_of(source) for c in self._by_name.get(name, ())}
        return sorted(named, key=lambda commit: self._history.position[commit.id])

    def is_named(self, commit: Commit, source: ObjectId) -> bool:
        """Whether the message of one of the fork's commits names an upstream commit."""
        return not self._names_in[commit].isdisjoint(self._names_of(source))

    def own_copy_of(self, source: ObjectId) -> Commit | None:
        """A commit that makes the same edit as an upstream one, but is the fork's own work."""
        same = (commit for commit in self._editing(source) if self._match(commit, source))
        return next((commit for commit in same if self._is_own_work(commit, source)), None)

    def trailer_sources(self, commit: Commit) -> list[ObjectId]:
        """What a commit's trailers name, on upstream's branch or not."""
        return self._trailed(commit)

    def base_sources(self, commit: Commit) -> list[ObjectId]:
        """What a commit's trailers name of the base's own branch, such as amd-staging."""
        session, history = self._session, self._session.base_history
        others = [one for one in self.trailer_sources(commit) if one not in session.upstream.graph]
        if not others or history is session.upstream or not history.is_cached:
            return []
        history.try_to_reach(self._earliest_source(commit))
        return [source for source in others if source in history.graph]

    def trailer_picks(self, pr: int) -> list[ForkPatch]:
        """The carried picks whose trailers name a PR, oldest first. Upstream is not asked."""
        named = self._by_name.get(f"#{pr}", [])[::-1]
        picks = (commit for commit in named if pr in trailers.pulls(commit.message, self._repo))
        carried = (commit for commit in picks if commit.id in self._state.stack.ids)
        return [self._history.patch(c) for c in carried if not self._state.timeline.revert_of(c.id)]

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
        """Work out all the sources of these commits in one batch."""
        if not (commits := [commit for commit in commits if commit not in self._matched]):
            return
        self._session.upstream.try_to_reach(min(map(self._earliest_source, commits)))
        self._compare(self.suspects(commits))
        for commit in commits:
            matches = self._matches[commit]
            self._matched[commit] = [source for source in self._suspects[commit] if matches[source]]
        self._session.chains.prepare({s for commit in commits for s in self._matched[commit]})

    def suspects(self, commits: Sequence[Commit]) -> dict[Commit, set[ObjectId]]:
        """The upstream commits that each of these names, or whose source files it all edits."""
        graph = self._session.upstream.graph
        new = [commit for commit in commits if commit not in self._suspects]
        editing = self._editing_the_same_files([c for c in new if not self._is_trailed(c)])
        for commit in new:
            named = {source for source in self._named_by(commit) if source in graph}
            self._suspects[commit] = named | editing.get(commit, set())
        return {commit: self._suspects[commit] for commit in commits}

    def judged(
        self, topic: str, claims: Claims, judge: Callable[[Patch, Patch, Claim], object]
    ) -> dict[Commit, dict[ObjectId, Any]]:
        """What `judge` makes of each pair of commits, for the pairs that it accepts.

        A verdict rests on the two patches and the claim alone. The cache holds those on one of the
        fork's commits together, since a large fork has tens of thousands.
        """
        scratch, patches = self._session.scratch, self._session.patches
        questions = {c: f"{topic} {self._settings} {c.id}" for c in claims if claims[c]}
        scratch.cache.load(questions.values())
        known = {c: json.loads(scratch.cache.get(asked) or "{}") for c, asked in questions.items()}
        keys = {c: {s: s + str(int(claim)) for s, claim in claims[c].items()} for c in known}
        pairs = [(c, s) for c, had in known.items() for s, key in keys[c].items() if key not in had]
        patches.load(sorted({source for _, source in pairs}))
        both = {(c, s): (self._history.patch(c).patch, patches.patch(s)) for c, s in pairs}
        wanted = defaultdict[Source, set[FileChange]](set)
        for (commit, source), (ours, theirs) in both.items() if pairs[1:] else ():
            # Without a claim, only the files that both edit are compared.
            paths = ours.paths if claims[commit][source] else theirs.paths
            wanted[ours.source].update(change for change in ours.changes if change.path in paths)
            wanted[theirs.source].update(theirs.changes)
        for holder, changes in wanted.items():
            load_lines(scratch, changes, holder)
        found = scratch.fetching_together(pairs, lambda p: judge(*both[p], claims[p[0]][p[1]]))
        for commit, source in pairs:
            known[commit][keys[commit][source]] = found[commit, source]
        for commit in {commit for commit, _ in pairs}:
            scratch.cache.put(questions[commit], json.dumps(known[commit]).encode())
        return {c: {s: had[k] for s, k in keys[c].items() if had[k]} for c, had in known.items()}

    def _editing_the_same_files(self, commits: Sequence[Commit]) -> dict[Commit, set[ObjectId]]:
        """For each commit, those of upstream's that edit no source file but its own."""
        upstream, graph = self._session.upstream, self._session.upstream.graph
        paths = {commit: self._history.patch(commit).patch.paths for commit in commits}
        if not (wanted := sorted(set[str]().union(*paths.values()))):
            return {}
        since = min(map(self._earliest_source, commits))
        older = (commit for commit in reversed(graph.mainline) if commit.committed < since)
        start = next(older, graph.mainline[0])
        is_long = len(graph.commits) - graph.position[start.id] > _LONG_HISTORY
        limit = wanted if is_long and len(wanted) < _MANY_PATHS else ()
        listed = upstream.mirror.edits_since(upstream.tip, start.id, limit)
        # The oldest commit of a shallow history seems to add every file.
        edits = [commit for commit in listed if graph[commit].parents]
        by_path = defaultdict(list)
        for source, edited in self._session.patches.paths_of(edits).items():
            if required := frozenset(self._tests.others(edited) or edited):
                by_path[min(required)].append((source, required))
        return {
            commit: {s for path in own for s, required in by_path.get(path, ()) if required <= own}
            for commit, own in paths.items()
        }

    def _editing(self, source: ObjectId) -> list[Commit]:
        """The commits, since the base or still carried, that edit all of a commit's source."""
        state = self._state
        if not self._history.commits:
            return []
        required = source_paths(self._session.patches.patch(source), self._tests)
        if not required:
            return []
        is_patched = state.vendored_tree.file(min(required)) != state.base_tree.file(min(required))
        index = self._carried_by_path if is_patched else self._since_base_by_path
        return [one.commit for one in index.get(min(required), ()) if required <= one.patch.paths]

    def _find_sources(self, commit: Commit, chains: Chains) -> list[ObjectId]:
        held = filter(None, (self._version_held(commit, s) for s in self._matched[commit]))
        return chains.citations.graph.ordered({*held, *self._landed_since(commit)})

    def _version_held(self, commit: Commit, source: ObjectId) -> ObjectId | None:
        """The version of a change that a commit holds, given that it matches this one."""
        if source in self.trailer_sources(commit):
            return source
        # A reland is much like its first version, and a commit holds the one that fits best.
        chain = self._session.chains.holding(source)[0]
        alike = chain.commits[chain.commits.index(source) % 2 :: 2]
        fits = {other: found for other in alike[::-1] if (found := self._match(commit, other))}
        best = max(fits, key=lambda other: (fits[other].score, fits[other].claim))
        return None if self._is_own_work(commit, best) else best

    def _is_own_work(self, commit: Commit, source: ObjectId) -> bool:
        """Whether a commit only looks like a pick, and is the fork's own wish for that code."""
        match, state = self._match(commit, source), self._state
        if not match or match.claim is Claim.DECLARES:
            return False
        if state.ancestry.presence(source) is Presence.BASE:
            return self._history.patch(commit).follows_base or commit.id in state.stack.ids
        chain = self._session.chains.holding(source)[0]
        if source not in chain.versions and self._came_first(commit, source):
            return match.claim < Claim.NAMES_IT
        kind = partial(wording.subject_kind, commit.subject)
        if match.claim is Claim.NONE and source in chain.versions and kind() == "revert":
            return True  # upstream made the same revert without a word
        if not (later := chain.after(source)):
            return False
        if source not in chain.versions:
            # Any revert of a change has its title.
            return match.claim < Claim.NAMES_IT
        revert, written = self._session.upstream.graph[later[0]], commit.author.time
        if not written:
            # A patch file may give no date. Only a base that has the revert shows that it is meant.
            return state.ancestry.descends_from(revert)
        if match.claim is Claim.NONE:
            authored = self._session.patches.commit(source).author.time
            return not authored <= written <= revert.committed
        says_reland = kind() == "reland" and source == chain.commits[0]
        return written > revert.committed and (says_reland or state.ancestry.descends_from(revert))

    def _came_first(self, commit: Commit, revert: ObjectId) -> bool:
        """Whether the fork reverted a change by itself, before upstream did."""
        theirs = self._session.patches.commit(revert)
        is_copy = commit.author == theirs.author and commit.subject.endswith(theirs.subject)
        is_earlier = commit.author.time <= theirs.committed and not is_copy
        return is_earlier or bool(trailers.reverted(commit.message))

    def _match(self, commit: Commit, source: ObjectId) -> Match | None:
        if source not in self._matches[commit]:
            self._compare({commit: [source]})
        return self._matches[commit][source]

    def _compare(self, suspects: Mapping[Commit, Collection[ObjectId]]) -> None:
        """Find how much of each of its suspects each of these commits holds."""
        claims = {commit: self._claims(commit, sources) for commit, sources in suspects.items()}
        declared = {}
        for commit in claims:
            # A pick that says how it differs from its one source is taken at its word.
            named = self.trailer_sources(commit)
            is_explained = len(named) == 1 and trailers.differences(commit.message)
            if is_explained and named[0] in claims[commit]:
                del claims[commit][named[0]]
                declared[commit] = {named[0]: (Claim.DECLARES, 1, 0)}
        found = self.judged("holds", claims, self.matcher.match)
        for commit, sources in suspects.items():
            held = found.get(commit, {}) | declared.get(commit, {})
            self._matches[commit] |= dict.fromkeys(sources)
            self._matches[commit] |= {s: Match(Claim(c), *rest) for s, (c, *rest) in held.items()}

    def _claims(self, commit: Commit, sources: Collection[ObjectId]) -> dict[ObjectId, Claim]:
        """What a commit's message says of each of these, for those that it can be a pick of."""
        claims = {s: Claim.DECLARES for s in self.trailer_sources(commit) if s in sources}
        if self._is_trailed(commit):
            return claims
        names, earliest = self._names_in[commit], self._earliest_source(commit)
        claimed = {s: Claim.NONE for s in sources if self._committed(s) >= earliest}
        named = (source for source in sources if not names.isdisjoint(self._names_of(source)))
        return claimed | {s: claim_of(names & self._names_of(s)) for s in named} | claims

    def _summary(self, source: ObjectId) -> Summary | Commit:
        graph = self._session.upstream.graph
        return graph[source] if source in graph else self._session.patches.commit(source)

    def _has_telling_trailers(self, commit: Commit) -> bool:
        """Whether trailers tell all: they name upstream's commits, or an open PR's."""
        graph = self._session.upstream.graph
        sources = self.trailer_sources(commit)
        return any(source in graph for source in sources) or bool(trailers.head(commit.message))

    def _landed_since(self, commit: Commit) -> list[ObjectId]:
        """What has landed of a PR that was picked while it was open."""
        message = commit.message
        numbers = trailers.pulls(message, self._repo) if trailers.head(message) else []
        return [c for number in numbers for c in self._session.chains.citations.commits_of(number)]

    def _earliest_source(self, commit: Commit) -> int:
        """The time before which a commit's source is not sought by content."""
        base = self._state.base.time
        if self._is_trailed(commit):
            return base
        return max(min((commit.author.time or base) - _LEAD, base), base - _LONGEST_LOOK_BACK)

    def _named_by(self, commit: Commit) -> Iterable[ObjectId]:
        if self._is_trailed(commit):
            return self.trailer_sources(commit)
        return self._session.chains.citations.with_names(self._names_in[commit])

    @cached_property
    def _names_in(self) -> dict[Commit, set[str]]:
        """For each of the fork's commits, what `wording.names_in` finds in its message."""
        answers = self._session.scratch.cache.recall_all(
            {commit: f"names {commit.id}" for commit in self._history.commits},
            lambda unknown: (json.dumps(list(wording.names_in(c))).encode() for c in unknown),
        )
        return {commit: set(json.loads(answer)) for commit, answer in answers.items()}

    @cached_property
    def _by_name(self) -> dict[str, list[Commit]]:
        found = defaultdict(list)
        for commit, names in self._names_in.items():
            for name in names:
                found[name].append(commit)
        return found

    @cached_property
    def _since_base_by_path(self) -> dict[str, list[ForkPatch]]:
        return _by_path(self._history.since_base)

    @cached_property
    def _carried_by_path(self) -> dict[str, list[ForkPatch]]:
        return _by_path(self._history.patch(one.commit) for one in self._state.patches_in_play)

    @cached_property
    def _settings(self) -> str:
        """A name for all that a comparison rests on, apart from the two commits."""
        fork = self._session.fork
        return digest([fork.config.pick.tests, fork.prefix, self._state.merger.settings])[:16]


def _by_path(patches: Iterable[ForkPatch]) -> dict[str, list[ForkPatch]]:
    found = defaultdict(list)
    for one in patches:
        for path in one.patch.paths:
            found[path].append(one)
    return found


class LocalReverts:
    """Finds the fork's commits that revert commits of its base."""

    def __init__(self, state: Divergence, provenance: Provenance) -> None:
        self._state, self._session, self._provenance = state, state.session, provenance
        self._undone: dict[ObjectId, list[ObjectId]] = {}

    def undone_by(self, commit: Commit) -> list[ObjectId]:
        """The base's commits that one of the fork's reverts, in upstream's order."""
        self.search([commit])
        if not (undone := self._undone[commit.id]):
            return []
        chains, in_base = self._session.chains, self._session.upstream.graph.ordered(undone)
        # A reland is much like its first version, and it is the later one that the base has.
        newest = {chains.holding(source)[0]: source for source in in_base}
        picked = set(self._provenance.sources(commit))
        return [source for chain, source in newest.items() if picked.isdisjoint(chain.commits)]

    def named_revert_of(self, source: ObjectId) -> Commit | None:
        """The newest carried commit that says it reverts one of the base's, and does."""
        state = self._state
        claims = (c for c in self._provenance.naming(source) if says_revert(c.message))
        carried = (commit for commit in claims if commit.id in state.stack.ids)
        standing = (commit for commit in carried if not state.timeline.revert_of(commit.id))
        return next((commit for commit in standing if source in self.undone_by(commit)), None)

    def fixes_since(self, revert: Commit, source: ObjectId) -> list[ObjectId]:
        """Upstream's follow-ups to a reverted commit, but for those that the fork had tried."""
        graph, state = self._session.upstream.graph, self._state
        return [
            fix.commit
            for fix in state.chains.follow_ups([source])
            if not state.ancestry.descends_from(graph[fix.commit])
            or (
                graph[fix.commit].committed >= revert.author.time
                and not self.named_revert_of(fix.commit)
            )
        ]

    def search(self, commits: Sequence[Commit]) -> None:
        """Work out what these commits undo, in a batch."""
        if not (commits := [commit for commit in commits if commit.id not in self._undone]):
            return
        provenance = self._provenance
        own = [commit for commit in commits if not provenance.trailer_sources(commit)]
        named = {source for commit in own for source in trailers.reverted_by_git(commit.message)}
        self._state.ancestry.reach(named - self._state.history.position.keys())
        provenance.search(commits)
        graph, suspects = self._session.upstream.graph, provenance.suspects(own)
        is_in_base = cache(lambda s: s in graph and self._state.ancestry.descends_from(graph[s]))
        claims = {}
        for commit in own:
            made = self._claims(commit, suspects[commit])
            claims[commit] = {source: claim for source, claim in made.items() if is_in_base(source)}
        undone: dict[ObjectId, list[ObjectId]] = {commit.id: [] for commit in commits}
        for commit, sources in provenance.judged("undoes", claims, self._undoes).items():
            # To undo upstream's revert without a word is to want that code: the fork's own work.
            holding = self._session.chains.holding
            undone[commit.id] = [
                s for s in sources if claims[commit][s] or s in holding(s)[0].versions
            ]
        self._undone |= undone

    def _claims(self, commit: Commit, suspects: Iterable[ObjectId]) -> dict[ObjectId, Claim]:
        """The commits that one of the fork's may revert, and how plainly it says so of each."""
        if declared := trailers.reverted(commit.message):
            return dict.fromkeys(declared, Claim.DECLARES)
        if not says_revert(commit.message):
            return dict.fromkeys(suspects, Claim.NONE)
        is_named = partial(self._provenance.is_named, commit)
        claims = {s: Claim.QUOTES_TITLE if is_named(s) else Claim.NONE for s in suspects}
        return claims | dict.fromkeys(trailers.reverted_by_git(commit.message), Claim.NAMES_IT)

    def _undoes(self, ours: Patch, theirs: Patch, claim: Claim) -> bool:
        scratch, tests = self._session.scratch, self._session.fork.tests
        return Overlap(scratch, theirs, ours, tests, across_files=bool(claim)).undoes(claim)
