"""Does the fork have this commit, or this change? Every command asks here."""

from collections.abc import Collection, Sequence

from syncer.fork import trailers
from syncer.fork.ancestry import ChangeStatus, Presence
from syncer.fork.patch_stack import Divergence, ForkPatch
from syncer.fork.provenance import HeldBy, LocalReverts, Provenance
from syncer.git.objects import ObjectId, Patch, blobs_of, short
from syncer.git.tree_builder import TreeBuilder
from syncer.git.trials import Effect
from syncer.patches.compare import Claim, source_paths
from syncer.patches.lines import HALF, ChangedLines, changed_lines, in_any_file, lines_of
from syncer.patches.survival import reverts
from syncer.phrases import listing
from syncer.upstream.chains import Chain
from syncer.upstream.wording import says_revert

# How many of upstream's later edits to a commit's files are compared with the fork's content.
_LATER_VERSIONS = 8

SAME_CONTENT = ChangeStatus(Presence.PICKED, "the fork already has this content")
_IN_BASE = ChangeStatus(Presence.BASE, "already in the base")
_ABSENT = ChangeStatus(Presence.ABSENT)


class Contains:
    """Tells whether one commit of the fork has an upstream commit, a chain or a whole PR."""

    def __init__(
        self, state: Divergence, provenance: Provenance, local_reverts: LocalReverts
    ) -> None:
        self._state, self._session = state, state.session
        self._provenance, self._local_reverts = provenance, local_reverts
        self._tip, self._base = state.vendored_tree, state.base_tree
        self._by_history: dict[tuple[ObjectId, ObjectId], ChangeStatus] = {}
        self._by_chain: dict[Chain, ChangeStatus] = {}

    def pull_request(self, pr: int | None, chains: Sequence[Chain]) -> ChangeStatus:
        """How the fork stands with a change of any number of commits, each with its chain."""
        landed = [chain.live or chain.commits[0] for chain in chains]
        if pr and (stale := self.stale_picks(pr, landed)):
            names = listing(short(pick.commit.id) for pick in stale)
            if self.is_equivalent(stale, [chain.live for chain in chains if chain.live]):
                unchanged = f"picked while open, as {names}, and it merged unchanged"
                return ChangeStatus(Presence.PICKED, unchanged)
            changed = f"picked while open, as {names}, and it has changed since"
            return ChangeStatus(Presence.OUTDATED, changed)
        found = {chain: self.chain(chain) for chain in chains}
        if outdated := [status for status in found.values() if status.outdated]:
            return outdated[0]
        wanted = [found[chain] for chain in chains if chain.live] or list(found.values())
        if 0 < (held := sum(status.is_held for status in wanted)) < len(wanted):
            return ChangeStatus(Presence.PARTIAL, f"it has {held} of the {len(wanted)} commits")
        return max(wanted, key=lambda one: one.presence not in (Presence.BASE, Presence.ABSENT))

    def chain(self, chain: Chain) -> ChangeStatus:
        """Which version of a commit the fork holds, if any."""
        if chain not in self._by_chain:
            self._by_chain[chain] = self._judge_chain(chain)
        return self._by_chain[chain]

    def _judge_chain(self, chain: Chain) -> ChangeStatus:
        live = self.commit(chain.live) if chain.live else _ABSENT
        old = {v: self._old_version(chain, v) for v in chain.versions if v != chain.live}
        held = [version for version, status in old.items() if status.is_held]
        if live.presence is Presence.REVERTED:
            # A revert of the reland takes out the same lines of an earlier version in the base,
            # even where a file has moved between the two.
            patch, trials = self._session.patches.patch, self._state.trials
            held = [
                version
                for version in held
                if old[version].presence is not Presence.BASE
                or trials.is_in(patch(version), self._tip)
            ]
        if held:
            # One version can contain another, and then a pick tells best which the fork took.
            version = next(filter(self._provenance.picks_of, reversed(held)), held[-1])
            updates = map(self._session.patches.patch, chain.after(version))
            is_newer = live.is_held and self._is_picked_later(chain.commits[-1], version)
            if not is_newer and (not live.is_held or self._state.effect(updates) is Effect.CHANGE):
                evidence = f"it holds the reverted {short(version)}: {old[version].evidence}"
                return ChangeStatus(Presence.OUTDATED, evidence, version)
        for status in (live, *reversed(old.values())):
            if status.evidence and not (status.is_held and status is not live):
                return status
        if chain.live and (there := self._files_there(chain.live)):
            partly = f"it has the change to {there[0]}, but not all the rest"
            return ChangeStatus(Presence.PARTIAL, partly)
        return ChangeStatus(Presence.ABSENT, "it has no pick of this, and not its content")

    def _old_version(self, chain: Chain, version: ObjectId) -> ChangeStatus:
        """A reverted version. A pick of upstream's revert ends it, whatever lines that leaves."""
        status, revert = self.commit(version), chain.revert_of(version)
        if not (revert and status.is_held):
            return status
        if self._is_picked_later(revert, version) and self.commit(revert).is_held:
            pick = self._provenance.picks_of(revert)[0].pick
            undone = f"it picked upstream's revert as {short(pick.commit.id)}"
            return ChangeStatus(Presence.REVERTED, undone)
        return status

    def commit(self, commit: ObjectId, part: Patch | None = None) -> ChangeStatus:
        """Whether the fork has one upstream commit, or a part of it."""
        patch = part or self._session.patches.patch(commit)
        status = self.by_history(commit, patch)
        if status.is_held or not self._state.trials.is_in(patch, self._tip):
            return status
        if self._state.trials.is_in(patch, self._base):
            return _IN_BASE
        if own := self._provenance.own_copy_of(commit):
            return ChangeStatus(Presence.ABSENT, f"its own {short(own.id)} makes the same edit")
        return SAME_CONTENT

    def by_history(self, commit: ObjectId, patch: Patch) -> ChangeStatus:
        """The commit's status from picks and ancestry, without a trial merge."""
        if (commit, patch.after) not in self._by_history:
            self._by_history[commit, patch.after] = self._judge(commit, patch)
        return self._by_history[commit, patch.after]

    def revert_of_pick(self, pick: ObjectId, only: ChangedLines | None = None) -> ObjectId | None:
        """The commit that has left a pick reverted, or `only` these lines of it."""
        timeline = self._state.timeline
        if first := timeline.first_revert_of(pick):
            # Lines that come back after a picked revert, or by another pick, are not this pick's.
            last = timeline.first_revert_of(first) or first
            if self._provenance.sources(self._state.history.commit(last)):
                return first
        return timeline.revert_of(pick, only)

    def stale_picks(self, pr: int, commits: Collection[ObjectId]) -> list[ForkPatch]:
        """The fork's picks from an open PR that the PR's present `commits` no longer include."""
        picks, sources = self._provenance.unmerged_picks(pr), self._provenance.trailer_sources
        return [pick for pick in picks if set(sources(pick.commit)).isdisjoint(commits)]

    def is_equivalent(self, picks: Sequence[ForkPatch], commits: Sequence[ObjectId]) -> bool:
        """Whether putting these upstream commits in place of these picks would change nothing."""
        undo = [pick.patch.reversed() for pick in reversed(picks)]
        redo = map(self._session.patches.patch, commits)
        return self._state.effect([*undo, *redo]) is Effect.NONE

    def _judge(self, commit: ObjectId, patch: Patch) -> ChangeStatus:
        state = self._state
        in_base, picks = state.ancestry.presence(commit), self._provenance.picks_of(commit)
        carried = [
            one
            for one in picks
            if one.pick.follows_base
            or (in_base is not Presence.BASE and one.pick.commit.id in state.stack.ids)
        ]
        # The best pick that still stands speaks for all, or else the newest.
        found = []
        for one in sorted(carried, key=lambda one: one.match.share < HALF):
            found.append(self._of_pick(one, commit, patch))
            if found[-1].is_held:
                return found[-1]
        if found:
            return found[0]
        if in_base is Presence.BASE:
            return self._of_base(commit, patch)
        if in_base is Presence.REVERTED:
            return ChangeStatus(Presence.REVERTED, "the base took it and reverted it")
        if picks:
            undone = f"its pick {short(picks[0].pick.commit.id)} was undone"
            return ChangeStatus(Presence.REVERTED, undone)
        if version := self._squashed_with(commit, patch):
            together = f"the fork has it together with the later {short(version)}"
            return ChangeStatus(Presence.PICKED, together)
        return _ABSENT

    def _of_pick(self, held: HeldBy, commit: ObjectId, patch: Patch) -> ChangeStatus:
        """Whether a pick still stands, and how much of the commit it brought."""
        pick, scratch = held.pick, self._session.scratch
        name = self._session.fork.layout.patch_file(pick.commit.id) or short(pick.commit.id)
        declared = trailers.differences(pick.commit.message)
        is_whole = pick.patch.changes == patch.changes
        lines = None if is_whole else in_any_file(changed_lines(scratch, patch).values())
        is_intact = all(self._tip.file(path) == new for path, _, new in pick.patch.changes)
        if not is_intact and (revert := self.revert_of_pick(pick.commit.id, lines)):
            return self._taken_out(commit, revert, f"its pick {name} was undone")
        if len(self._provenance.trailer_sources(pick.commit)) != 1 or not declared:
            if lacking := self._lacking(commit, patch, held):
                partly = f"its pick {name} is without {listing(lacking, 2)}"
                return ChangeStatus(Presence.PARTIAL, partly)
            declared = self._provenance.matcher.differences(pick.patch, patch)
        if all(map(self._is_as_in_base, pick.patch.paths)):
            declared = [*declared, "its files are as in the base"]
        note = f" ({listing(declared, 3)})" if declared else ""
        return ChangeStatus(Presence.PICKED, f"already picked as {name}{note}")

    def _of_base(self, commit: ObjectId, patch: Patch) -> ChangeStatus:
        """Whether the fork has kept a commit that its base took."""
        trials = self._state.trials
        # A named revert is found even where upstream has since renamed the files.
        named = self._local_reverts.named_revert_of(commit)
        if named and not trials.is_in(patch, self._tip):
            return ChangeStatus(Presence.REVERTED, f"the fork undid it in {short(named.id)}")
        if all(map(self._is_as_in_base, patch.paths)):
            if patch.changes and all(self._base.file(p) == old for p, old, _ in patch.changes):
                removed = "in the base, where upstream has since removed what it added"
                return ChangeStatus(Presence.BASE, removed)
            return _IN_BASE
        if revert := self._state.timeline.survival(patch).revert:
            if not trials.is_in(patch, self._tip):
                return self._taken_out(commit, revert, "the fork undid it", Presence.BASE)
        elif trials.is_missing_from(patch, self._tip) and trials.is_in(patch, self._base):
            return ChangeStatus(Presence.REVERTED, "the fork undid it")
        return _IN_BASE

    def _taken_out(
        self, commit: ObjectId, revert: ObjectId, words: str, had: Presence = Presence.PICKED
    ) -> ChangeStatus:
        """A commit whose lines are gone: reverted, or replaced as upstream replaced them."""
        graph, name = self._session.upstream.graph, short(revert)
        paths, patches = self._session.patches.patch(commit).paths, self._session.patches
        later = tuple(
            source
            for source in self._provenance.sources(self._state.history.commit(revert))
            if graph.position[source] > graph.rank(commit)
            and not paths.isdisjoint(patches.patch(source).paths)
        )
        members = {m for chain in self._session.chains.holding(commit) for m in chain.commits}
        if later and members.isdisjoint(later):
            return ChangeStatus(had, f"the fork had it, and then {name} replaced it", None, later)
        return ChangeStatus(Presence.REVERTED, f"{words} in {name}", None, later)

    def _lacking(self, commit: ObjectId, patch: Patch, held: HeldBy) -> list[str]:
        """The source files that a pick left out, or that the fork has put back since."""
        state, pick = self._state, held.pick
        required = source_paths(patch, self._session.fork.tests)
        changes = [change for change in patch.changes if change.path in required]
        if held.match.share < HALF and held.match.claim is not Claim.DECLARES:
            # The fork may have had the rest already.
            now = [change._replace(new=self._tip.file(change.path)) for change in changes]
            old = [change.old for change in changes if change.old]
            self._session.scratch.need(blobs_of(old), patch.source)
            there = lines_of(self._session.scratch, now, self._tip.source)
            wanted = changed_lines(self._session.scratch, patch, required)
            found = {path: wanted[path].repeated_in(there[path]) for path in wanted}
            if sum(found.values()) < HALF * sum(lines.size for lines in wanted.values()):
                return [f"most of {p}" for p in sorted(wanted) if found[p] < HALF * wanted[p].size]
        untouched = [path for path, old, _ in changes if old and self._tip.file(path) == old]
        if not untouched:
            return []
        position = state.history.position
        later = [
            one
            for one in state.patches_in_play
            if position[one.commit.id] < position[pick.commit.id]
            and not one.patch.paths.isdisjoint(untouched)
        ]
        # A pick of a later upstream commit may have made them so again, in the same squash too.
        sources_of = self._provenance.sources
        picked = {path for one in later if sources_of(one.commit) for path in one.patch.paths}
        sources = sources_of(pick.commit)
        for source in sources[sources.index(commit) + 1 :] if commit in sources else ():
            picked |= self._session.patches.patch(source).paths
        return [path for path in untouched if path not in picked]

    def _is_picked_later(self, commit: ObjectId, earlier: ObjectId) -> bool:
        position = self._state.history.position
        newest = (self._provenance.picks_of(one)[:1] for one in (commit, earlier))
        places = [position[one.pick.commit.id] for picks in newest for one in picks]
        return len(places) == 2 and places[0] <= places[1]

    def _squashed_with(self, commit: ObjectId, patch: Patch) -> ObjectId | None:
        """A later upstream commit that rewrote this one, and that the fork took along with it."""
        session = self._session
        scratch, upstream, patches = session.scratch, session.upstream, session.patches
        if commit not in upstream.graph or not self._may_be_squashed(patch):
            return None
        edits = upstream.mirror.edits_since(upstream.tip, commit, sorted(patch.paths))
        position = upstream.graph.position
        later = upstream.graph.ordered(c for c in edits if position[c] > position[commit])
        patches.load(later[:_LATER_VERSIONS])
        for version in map(patches.commit, later[:_LATER_VERSIONS]):
            if reverts(scratch, patches.patch(version.id), patch, says_revert(version.message)):
                return None
            tree = TreeBuilder(scratch, version.tree, upstream.mirror)
            if any(tree.file(path) == old for path, old, _ in patch.changes):
                continue
            edits_so_far = {path: tree.file(path) for path in patch.paths}
            together = TreeBuilder.before(scratch, patch).patch_to(edits_so_far)
            if self._state.trials.is_in(together, self._tip):
                return version.id
        return None

    def _may_be_squashed(self, patch: Patch) -> bool:
        """Whether one patch edits all of a commit's files, and removes half of the same lines."""
        if any(map(self._is_as_in_base, patch.paths)):
            return False
        scratch, sources = self._session.scratch, self._provenance.trailer_sources
        for one in self._state.stack.patches:
            if patch.paths <= one.patch.paths and len(sources(one.commit)) != 1:
                theirs, ours = (changed_lines(scratch, p, patch.paths) for p in (patch, one.patch))
                shared = sum(len(theirs[p].removed & ours[p].removed) for p in patch.paths)
                if shared >= HALF * sum(len(lines.removed) for lines in theirs.values()):
                    return True
        return False

    def _is_as_in_base(self, path: str) -> bool:
        return self._tip.file(path) == self._base.file(path)

    def _files_there(self, commit: ObjectId) -> list[str]:
        changes = self._session.patches.patch(commit).changes
        return [p for p, _, new in changes if self._tip.file(p) == new != self._base.file(p)]
