"""What becomes of each carried patch on a new base."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from syncer.bump.obsolete import Cause, Obsolescence, ObsoleteCommits, taken_out
from syncer.bump.remainder import Remainder, Subtraction, remainders
from syncer.fork import trailers
from syncer.fork.base import Base, fork_point, new_base
from syncer.fork.patch_stack import UNEXPLAINED, ForkPatch, identity
from syncer.fork.state import ForkState
from syncer.git.command import FetchError, lines
from syncer.git.merge import FORK, UPSTREAM, Conflict, Merge, Series, file_merge_of
from syncer.git.objects import EMPTY_TREE, Author, Commit, Entry, ObjectId, Patch, blobs_of, short
from syncer.git.tree_builder import TreeBuilder, part_of
from syncer.phrases import listing
from syncer.sequencer.message import local_revert_message
from syncer.sequencer.steps import LocalRevert

Kind = Literal["pick", "local", "unexplained"]
Next = Literal["drop", "keep", "refresh"]
Verdicts = dict[ObjectId, Obsolescence]
"""Whether the new base still needs each upstream commit that a patch holds or undoes."""

_NAMED = 3
_WORTH_A_PACK = 100
_TANGLED = "may hold a reverted change: take that out, then `git add`"
_REVIVED = "new in a directory that the fork removed: `git rm` it, or `git add` it"


@dataclass(frozen=True)
class Overrides:
    """The patches that --keep and --drop name."""

    keep: tuple[ObjectId, ...] = ()
    drop: tuple[ObjectId, ...] = ()
    """The old base stands for the unexplained differences, and upstream's commit for its revert."""


@dataclass(frozen=True, eq=False)
class PatchAction:
    """What a bump does with one patch."""

    commit: Commit
    """If it `is_new`, a commit to be, under the id that stands for it in `Overrides`."""
    kind: Kind
    sources: Sequence[ObjectId]
    paths: frozenset[str]
    rest: Remainder
    """What goes to the new base."""
    message: str
    next: Next = "keep"
    cause: Cause | None = None
    """Why it is dropped."""
    reason: str = ""
    conflicts: tuple[str, ...] = ()
    reverts: Sequence[ObjectId] = ()
    """The base's commits that it undoes."""
    is_in_target: bool = False
    """Whether the target is an LLVM fork's commit that carries it already."""
    is_new: bool = False
    """Whether the bump makes it: for the unexplained differences, or to keep a change out."""

    @property
    def is_to_apply(self) -> bool:
        return self.next != "drop" and not self.is_in_target


class RebasePlanner:
    """The patches of one commit of the fork, ready to be held against any new base."""

    def __init__(self, state: ForkState, in_new_pin: Collection[ObjectId] = ()) -> None:
        """`in_new_pin` are the patches that `patches_in_pin` finds."""
        self.state = state
        # A large fork takes thousands of merges, and few of them change from one day to the next.
        state.session.scratch.keep_merges_in(state.session.upstream.mirror.objects / "merged")
        self.series = standing_patches(state, in_new_pin)

    @cached_property
    def taken_out(self) -> dict[ObjectId, Commit | None]:
        """The upstream commits that the fork took out before its base had them."""
        sources = self.state.provenance.sources
        return taken_out(self.state, {s for one in self.series for s in sources(one.commit)})

    @classmethod
    def for_target(cls, state: ForkState, target: ObjectId | None) -> "RebasePlanner":
        """The planner for a new base, which may be a commit in a fork of LLVM."""
        if not target or not (own := _own_commits_of_pin(state, target)):
            return cls(state)
        tree = new_base(state.session, target).tree_builder(state.session.scratch)
        return cls(state, patches_in_pin(state, own[1], tree))

    def rebase(
        self, target: Base, overrides: Overrides | None = None, hindsight: bool = True
    ) -> "RebasePlan":
        return RebasePlan(self, target, overrides or Overrides(), hindsight)


class RebasePlan:
    """The action for each patch on one new base."""

    def __init__(
        self, planner: RebasePlanner, target: Base, overrides: Overrides, hindsight: bool
    ) -> None:
        self.state, self.series, self.target = planner.state, planner.series, target
        self.overrides = overrides
        self._moves = target.commit != self.state.base.commit
        self._taken_out = planner.taken_out
        self._session, self._provenance = self.state.session, self.state.provenance
        self._obsolete = ObsoleteCommits(self.state, target, hindsight)
        self._merger = self._session.merger(self.state.tip, (UPSTREAM, FORK))
        self._bare = target.tree_builder(self._session.scratch)
        self.tree = self._bare.copy()
        """The new base with the kept patches, but for the files in which they conflict."""
        self._stuck: set[str] = set()
        self._prefetch()
        judged = list(self._actions())
        # The fork's patches were written for a tree without these changes, so they follow.
        judged[:0] = self._new_reverts(_handled(judged))
        self.actions = self._try_all(judged)
        """In the order of application."""

    @cached_property
    def returning(self) -> list[Commit]:
        """The changes that were taken out, and that the new base brings back all the same.

        Upstream has relanded other code, a sync lost their picks, or only the old base's release
        branch had reverted them.
        """
        if not self._moves:
            return []
        sources = [*self._taken_out, *self.state.ancestry.reverted_on_release()]
        handled, graph = _handled(self.actions), self._session.upstream.graph
        back = {self._obsolete.brought_back(source, handled) for source in sources}
        return list(map(self._session.patches.commit, graph.ordered(filter(None, back))))

    @property
    def also_reverted(self) -> list[ObjectId]:
        """The commits that the fork took out and the new base lacks, for a later bump to know."""
        obsolete, own = self._obsolete, self.state.history.position
        ended = (c for a in self.actions if a.cause == "absorbed" for c in a.reverts)
        dropped = (c for a in self.actions if a.cause == "asked" for c in a.sources)
        undone = [c for c in dropped if not obsolete.of_commit(c).cause]
        if not self._session.fork.layout.commits_are_patches:
            # A pick and its revert leave the history of a pin with this bump.
            undone += sorted(c for c, by in self._taken_out.items() if by and by.id in own)
        return [
            *filter(obsolete.is_reverted_in_target, ended),
            *filter(obsolete.is_yet_to_come, undone),
        ]

    @property
    def patches(self) -> list[PatchAction]:
        return [action for action in self.actions if action.kind != "unexplained"]

    @property
    def unexplained(self) -> PatchAction | None:
        return next((action for action in self.actions if action.kind == "unexplained"), None)

    def merge(self, action: PatchAction, onto: TreeBuilder) -> Merge:
        """Merge a patch as git does, and count as conflicts the files that need a person's eye."""
        patch = action.rest.patch
        merge = self._merger.merge_in_series(patch, onto)
        if settled := {c.path for c in merge.conflicts if c.path in self._settled}:
            rest = part_of(self._session.scratch, patch, patch.paths - settled)
            merge = self._merger.merge_in_series(rest, onto)
        doubts = {
            path: Conflict(path, _TANGLED, old, onto.file(path), new)
            for path, old, new in patch.changes
            if path in action.rest.tangled
        }
        for path in self._in_removed_directories(patch, onto) - merge.edits.keys():
            doubts[path] = Conflict(path, _REVIVED, None, onto.file(path), None)
        conflicted = {conflict.path for conflict in merge.conflicts}
        others = (doubts[path] for path in sorted(doubts.keys() - conflicted))
        return Merge(merge.edits, (*merge.conflicts, *others))

    def _in_removed_directories(self, patch: Patch, onto: TreeBuilder) -> set[str]:
        """The new base's files in the directories that a patch removes, and that the fork lacks."""
        scratch, found = self._session.scratch, set[str]()
        for directory in patch.gone_directories:
            if onto.has_directory(directory) and self.state.has_removed(directory):
                tree = scratch.tree_of(self.target.tree, directory)
                names = scratch.diff(EMPTY_TREE, tree, self.target.source).paths
                found.update(f"{directory}/{name}" for name in names)
        return set(filter(onto.file, found))

    def _prefetch(self) -> None:
        scratch = self._session.scratch
        patches = [self.state.stack.unexplained, *(one.patch for one in self.series)]
        paths = {path for patch in patches for path in patch.paths}
        blobs = {blob for patch in patches for blob in patch.blobs}
        scratch.need(blobs, self.state.vendored_tree.source)
        scratch.need(blobs_of([self.tree.file(path) for path in paths]), self.target.source)

    @cached_property
    def _settled(self) -> set[str]:
        """The files in which the new base has all the patches together, as after a squash."""
        net, base = self.state.stack.net, self._bare
        same = {path for path, _, new in net.changes if new and base.file(path) == new}
        edited = filter(None, (file_merge_of(c, base.file(c.path)) for c in net.changes))
        merged = self._merger.merge_files(list(edited), net.source, base)
        return same | {one.path for one, result in merged.items() if result == (one.ours, None)}

    def _actions(self) -> Iterator[PatchAction]:
        if self.state.stack.unexplained.changes:
            yield self._judge_unexplained(self.state.stack.unexplained)
        in_a_batch = self._session.scratch.fetching_together
        verdicts = in_a_batch(self.series, self._verdicts)
        cut = [one for one in self.series if _gone(verdicts[one])]
        subtractions = in_a_batch(cut, lambda one: self._subtraction(one, verdicts[one]))
        rests = dict(zip(cut, remainders(self.state, [subtractions[c] for c in cut]), strict=True))
        for one in self.series:
            yield self._judge(one, verdicts[one], rests.get(one, Remainder(one.patch)))

    def _judge_unexplained(self, residue: Patch) -> PatchAction:
        """Keep the unexplained differences, with a pause if a reverted pick may be in them."""
        commit, history = unexplained_commit(self.state), self.state.history
        picks = (history.patch(c) for c in history.commits if self._provenance.trailer_sources(c))
        reverted = [
            pick
            for pick in picks
            if not pick.patch.paths.isdisjoint(residue.paths)
            and pick.commit.id not in self.overrides.keep
            and any(map(self._lacks_its_revert, self._provenance.sources(pick.commit)))
        ]
        tangled = residue.paths & {path for pick in reverted for path in pick.patch.paths}
        names = listing(dict.fromkeys(short(pick.commit.id) for pick in reverted))
        reason = f"they may hold part of {names}, which upstream reverted" if reverted else ""
        rest = Remainder(residue, tangled)
        action = PatchAction(commit, "unexplained", (), residue.paths, rest, commit.message)
        return replace(action, reason=reason, is_new=True)

    def _new_reverts(self, handled: Collection[ObjectId]) -> list[PatchAction]:
        """Local reverts, newest first, of what the fork took out and the new base has unchanged."""
        found = {}
        for source, undoing in sorted(self._taken_out.items()) if self._moves else ():
            if not (undoing and (version := self._obsolete.brought_back(source, handled))):
                continue
            if version == source or self.state.chains.is_same_code(source, version):
                found[version] = self._new_revert(source, version, undoing)
        return [found[version] for version in self._session.upstream.graph.ordered(found)[::-1]]

    def _new_revert(self, source: ObjectId, version: ObjectId, undoing: Commit) -> PatchAction:
        """The local revert that keeps `source` out, which the new base has as `version`."""
        patches = self._session.patches
        theirs, patch = patches.commit(version), patches.patch(version).reversed()
        why = f"The fork took this change out before its base had it: see {short(undoing.id)}."
        subject, revert = f'Revert "{theirs.subject}"', LocalRevert(version, None, why)
        message = local_revert_message(subject, revert, self._session.fork.config, ())
        subject = message.partition("\n")[0]
        commit = replace(undoing, id=source, subject=subject, message=message)
        reason = f"new, as the fork took it out in {short(undoing.id)}; "
        reason += self._obsolete.of_local_revert(commit, version).reason
        action = PatchAction(commit, "local", (), patch.paths, Remainder(patch), message)
        return replace(action, reason=reason, reverts=[version], is_new=True)

    def _lacks_its_revert(self, source: ObjectId) -> bool:
        """Whether upstream has reverted a commit, and the fork has no pick of that revert."""
        if self._obsolete.of_commit(source).cause != "reverted":
            return False
        revert = self.state.chains.holding(source)[0].revert_of(source)
        return not (revert and self._provenance.picks_of(revert))

    def _sources(self, commit: Commit) -> list[ObjectId]:
        return [*self._provenance.sources(commit), *self._provenance.base_sources(commit)]

    def _verdicts(self, carried: ForkPatch) -> Verdicts:
        commit, obsolete = carried.commit, self._obsolete
        sources, undone = self._sources(commit), self.state.local_reverts.undone_by(commit)
        if commit.id in self.overrides.keep:
            return {}
        return obsolete.of_patch(sources) | {s: obsolete.of_local_revert(commit, s) for s in undone}

    def _judge(self, carried: ForkPatch, verdicts: Verdicts, rest: Remainder) -> PatchAction:
        commit, gone = carried.commit, _gone(verdicts)
        sources, is_kept = self._sources(commit), commit.id in self.overrides.keep
        action = PatchAction(
            commit=commit,
            kind="pick" if sources or trailers.picked_from(commit.message) else "local",
            sources=sources,
            paths=carried.patch.paths,
            rest=rest,
            message=commit.message,
            reason="as --keep asks" if is_kept else _in_brief(verdicts.values()),
            reverts=self.state.local_reverts.undone_by(commit),
        )
        if not gone:
            return action
        cause: Cause = "reverted" if "reverted" in gone.values() else "absorbed"
        if not rest.patch.changes:
            return replace(action, next="drop", cause=cause)
        message = self._message_without(commit, gone, is_all=len(gone) == len(verdicts))
        reason = f"{action.reason}; it also edits {listing(sorted(rest.patch.paths), 3)}"
        return replace(action, message=message, cause=cause, reason=reason)

    def _try_all(self, judged: Sequence[PatchAction]) -> list[PatchAction]:
        """Try the patches in turn, after merging in batches all that can be foreseen."""
        scratch, kept = self._session.scratch, [a.rest.patch for a in judged if a.next != "drop"]
        # What conflicted on the last new base mostly does so on the next.
        question = f"conflicted {self.state.base.commit}"
        doubtful = set((scratch.cache.get(question) or b"").decode().split())
        self._merger.prepare([Series(kept, self.tree)], past_conflicts=True, doubtful=doubtful)
        scratch.save_merged_files(at_least=_WORTH_A_PACK)
        self._merger.find_deleted_files(kept, self.tree)
        actions = list(map(self._try, judged))
        stuck = [new for a in actions for p, _, new in a.rest.patch.changes if p in a.conflicts]
        if blobs_of(stuck) != doubtful:
            scratch.cache.put(question, lines(blobs_of(stuck)))
        return actions

    def _try(self, action: PatchAction) -> PatchAction:
        if action.commit.id in self.overrides.drop:
            return replace(action, next="drop", cause="asked", reason="as --drop asks")
        if action.next == "drop":
            return action
        if not action.paths:
            return replace(action, reason="a merge reworked it, so its edits count as unexplained")
        merge = self.merge(action, self.tree)
        if merge.changes_nothing and self._stuck & action.rest.patch.paths:
            return replace(action, cause=None, reason="it builds on a patch that conflicts")
        if merge.changes_nothing:
            reason = action.reason if action.cause == "reverted" else "the new base has its content"
            return replace(action, next="drop", cause=action.cause or "absorbed", reason=reason)
        stuck = tuple(conflict.path for conflict in merge.conflicts)
        self.tree.apply({path: new for path, new in merge.edits.items() if path not in stuck})
        self._stuck.update(stuck)
        if not stuck:
            return replace(action, cause=None) if action.cause else action
        reason = "; ".join(filter(None, [action.reason, f"it conflicts in {listing(stuck, 3)}"]))
        return replace(action, next="refresh", cause=None, reason=reason, conflicts=stuck)

    def _subtraction(self, carried: ForkPatch, verdicts: Verdicts) -> Subtraction:
        """What comes out of a patch, of which the new base needs some commits no more."""
        gone = _gone(verdicts)
        is_all, stays_in_base = len(gone) == len(verdicts), "reverted" not in gone.values()
        message, mirror = carried.commit.message, self._session.upstream.mirror
        theirs = [self._session.chains_with(source).patches.patch(source) for source in gone]
        if undone := set(gone) & set(self.state.local_reverts.undone_by(carried.commit)):
            pairs = list(zip(gone, theirs, strict=True))
            theirs = [patch.reversed() for source, patch in reversed(pairs) if source in undone]
            theirs += [patch for source, patch in pairs if source not in undone]
            stays_in_base = False
        if trailers.head(message) and is_all:
            # The PR may have changed before it landed, so it is the picked commits that come out.
            with suppress(FetchError):
                mirror.fetch_commits(picked := self._provenance.trailer_sources(carried.commit))
                theirs, stays_in_base = list(map(self._session.patches.patch, picked)), False
        regenerated = trailers.declared(message, "regenerated") if is_all else ()
        base = self._bare if stays_in_base else None
        return Subtraction(carried.patch, theirs, is_all, base, regenerated)

    def _message_without(self, commit: Commit, gone: Collection[ObjectId], is_all: bool) -> str:
        text = trailers.without_provenance(commit.message) if is_all else commit.message
        repo, pr_of = self._session.fork.config.upstream.repo, self.state.chains.citations.pr
        stale = set(map(trailers.picked_from_line, gone))
        stale |= {f"{trailers.REVERT}: {source}" for source in gone}
        stale |= {f"This reverts commit {source}." for source in gone}
        stale |= {f"{trailers.PR}: {repo}#{pr_of(source)}".lower() for source in gone}
        rows = text.splitlines(keepends=True)
        text = "".join(row for row in rows if stale.isdisjoint((row.strip(), row.strip().lower())))
        subject, _, body = text.partition("\n\n")
        is_revert = set(gone) <= set(self.state.local_reverts.undone_by(commit))
        part = "its revert of" if is_revert else "upstream's"
        note = f"What remains of {short(commit.id)} without {part} {listing(map(short, gone))}."
        return "\n\n".join([subject.strip(), note, body]).strip() + "\n"


def _handled(actions: Iterable[PatchAction]) -> set[ObjectId]:
    """The upstream commits that these patches hold or undo."""
    return {commit for action in actions for commit in (*action.sources, *action.reverts)}


def _gone(verdicts: Verdicts) -> dict[ObjectId, Cause]:
    """The commits that the new base needs no more."""
    return {source: verdict.cause for source, verdict in verdicts.items() if verdict.cause}


def _in_brief(verdicts: Iterable[Obsolescence]) -> str:
    """The reasons for a patch's commits. A squash may hold dozens that the new base has."""
    reasons = {verdict.reason: verdict.cause for verdict in verdicts if verdict.reason}
    absorbed = [reason for reason, cause in reasons.items() if cause == "absorbed"]
    if len(absorbed) <= _NAMED:
        return "; ".join(reasons)
    others = (reason for reason in reasons if reason not in absorbed)
    return "; ".join([f"the new base has {len(absorbed)} of its commits", *others])


def unexplained_commit(state: ForkState) -> Commit:
    """A commit to hold the unexplained differences. Whoever makes it becomes its author."""
    base, tip = state.base, state.tip
    message = (
        f"{UNEXPLAINED}\n\nAt {short(tip)}, the copy differed from its base "
        f"{short(base.commit)} in these ways, and no\npatch accounted for them.\n"
    )
    return Commit(base.commit, base.tree, (), Author("", "", ""), 0, UNEXPLAINED, message)


def standing_patches(state: ForkState, in_new_pin: Collection[ObjectId] = ()) -> list[ForkPatch]:
    """The stack, oldest first, less each patch and its revert. It still gives the same tree.

    The revert of a patch that is `in_new_pin` is still needed, so that pair stays.
    """
    wanted = state.stack.ids.union(in_new_pin)
    series = {one.commit.id: one for one in state.patches_in_play if one.commit.id in wanted}
    first_reverts = state.timeline.first_reverts()
    state.provenance.search([one.commit for one in state.patches_in_play])
    state.local_reverts.search([one.commit for one in series.values()])
    reverted_by = defaultdict(list)
    for commit, revert in first_reverts.items():
        if commit in series and commit not in in_new_pin and _cancel(state, commit, revert):
            reverted_by[revert].append(commit)
    # One look at the attributes serves all the merges that follow.
    undone = (series[commit].patch for commits in reverted_by.values() for commit in commits)
    state.merger.without_attributes({p for one in undone for p in one.paths}, state.vendored_tree)
    for last in [commit for commit in series if commit in reverted_by]:
        if left_out := [commit for commit in reverted_by[last] if commit in series]:
            order = list(series)
            span = order[order.index(left_out[0]) : order.index(last) + 1]
            if replayed := _without(state, [series[commit] for commit in span], left_out):
                series |= replayed
                for commit in (*left_out, *([] if series[last].patch.changes else [last])):
                    del series[commit]
    return list(series.values())


def _cancel(state: ForkState, commit: ObjectId, revert: ObjectId) -> bool:
    """Whether a patch and its revert can both go. A pick that still stands stays one."""
    sources, chains = state.provenance.sources, state.chains
    picked = sources(state.history.commit(revert))
    if any(source in chains.holding(source)[0].versions[1:] for source in picked):
        return False
    return not sources(state.history.commit(commit)) or bool(state.contains.revert_of_pick(commit))


def _without(
    state: ForkState, span: Sequence[ForkPatch], left_out: Sequence[ObjectId]
) -> dict[ObjectId, ForkPatch] | None:
    """The patches of a span that change when some are left out. None if its result would change."""
    scratch, replayed = state.session.scratch, {}
    differing: dict[str, Entry | None] = {}
    for one in span:
        patch = one.patch
        if one.commit.id in left_out:
            differing = {path: old for path, old, _ in patch.changes} | differing
        elif not patch.paths.isdisjoint(differing):
            tree = TreeBuilder.before(scratch, patch).apply(differing)
            if (merge := state.merger.merge(patch, tree)).conflicts:
                return None
            replayed[one.commit.id] = replace(one, patch=tree.patch_to(merge.edits))
            tree.apply(merge.edits)
            differing |= {path: tree.file(path) for path in (*patch.paths, *merge.edits)}
        for path, _, new in patch.changes:
            if path in differing and differing[path] == new:
                del differing[path]
    revert = replayed.get(span[-1].commit.id, span[-1])
    # A pick that also does something else must stay comparable with upstream's commit.
    is_cut_pick = revert.patch.changes and state.provenance.sources(revert.commit)
    return None if differing or is_cut_pick else replayed


def _own_commits_of_pin(state: ForkState, target: ObjectId) -> tuple[Base, list[Commit]] | None:
    """Where a new pin leaves upstream, and its commits since. None unless it is such a pin."""
    session = state.session
    if session.fork.layout.history_tells_base or target in session.upstream.graph:
        return None
    mirror = session.mirror_with(target)
    base = fork_point(session, target, mirror)
    return base, mirror.commits(target, f"^{base.commit}")


def patches_in_pin(state: ForkState, commits: Sequence[Commit], tree: TreeBuilder) -> set[ObjectId]:
    """The reverted patches that stand in a new pin with these commits, and their reverts."""
    tag, found = state.session.fork.config.fork.subject_prefix, set[ObjectId]()
    copies = {identity(commit, tag) for commit in commits}
    for one in state.patches_in_play:
        if revert := state.timeline.revert_of(one.commit.id):
            has = identity(one.commit, tag) in copies
            has_revert = identity(state.history.commit(revert), tag) in copies
            if has and (not has_revert or state.trials.is_in(one.patch, tree)):
                found |= {one.commit.id, revert}
    return found


def note_carried_by_target(planner: RebasePlanner, rebase: RebasePlan) -> None:
    """Call kept, with nothing to apply, each patch that the target has and its base lacks."""
    state, target = rebase.state, rebase.target
    session, tag = state.session, state.session.fork.config.fork.subject_prefix
    if not (own := _own_commits_of_pin(state, target.commit)):
        return
    base, copies = own[0], {identity(commit, tag) for commit in own[1]}
    on_base = planner.rebase(base, Overrides(), hindsight=False).actions
    lacking = {action.commit.id for action in on_base if action.next != "drop"}
    patches = {one.commit.id: one.patch for one in rebase.series}
    tree = target.tree_builder(session.scratch)

    def is_carried(action: PatchAction) -> bool:
        if action.commit.id not in lacking:
            return False
        merge = state.merger.merge(patches.get(action.commit.id, action.rest.patch), tree)
        is_refreshed = bool(merge.conflicts) and identity(action.commit, tag) in copies
        return merge.changes_nothing or is_refreshed

    reason = "the new pin carries it"
    rebase.actions = [
        replace(action, next="keep", cause=None, reason=reason, conflicts=(), is_in_target=True)
        if is_carried(action)
        else action
        for action in rebase.actions
    ]


def is_pinned_already(rebase: RebasePlan) -> bool:
    """Whether the pin is the target with patches on top, none of which would go."""
    state, target = rebase.state, rebase.target.commit
    if state.session.fork.layout.commits_are_patches:
        return False
    is_under_pin = target == state.base.commit or target in state.history.position
    return is_under_pin and all(action.next != "drop" for action in rebase.actions)
