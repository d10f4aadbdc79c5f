"""Merges each commit of a series in memory, and so decides whether it is picked or stops."""

import logging
import shlex
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from syncer.fork import trailers
from syncer.fork.ancestry import ChangeStatus, Presence
from syncer.fork.contains import SAME_CONTENT
from syncer.fork.state import ForkState
from syncer.git.merge import Conflict, Merge, Series
from syncer.git.objects import Commit, Entry, ObjectId, Patch, directories_of
from syncer.git.tree_builder import TreeBuilder, part_of
from syncer.globs import Globs
from syncer.patches.survival import reverts
from syncer.phrases import count, listing
from syncer.pick.causes import Blame
from syncer.pick.reuse import Adaptation, Adaptations
from syncer.sequencer.settling import Settler
from syncer.sequencer.steps import (
    APPLIES_CLEANLY,
    Action,
    AdaptedFrom,
    LocalRevert,
    Omit,
    Original,
    Pick,
    PickOptions,
    Replay,
    Revert,
    Settlement,
    Step,
    Todo,
)

log = logging.getLogger(__name__)


class _Source(NamedTuple):
    """The commit that a step applies or undoes."""

    commit: Commit
    patch: Patch
    excluded: tuple[str, ...] = ()
    """The globs that leave something out of the patch."""


class ConflictTools:
    """The means of settling and explaining conflicts, shared by all trials of a command."""

    def __init__(self, state: ForkState, options: PickOptions) -> None:
        self.settler = Settler(state.session)
        self.blame = Blame(state)
        self.adaptations = Adaptations(state, options)

    def explained(self, steps: Sequence[Step]) -> tuple[Step, ...]:
        """The steps, with the causes of each conflict and what the rules propose for it."""
        return tuple(
            replace(self.settler.with_proposals(step), causes=self.blame.causes(step, steps[:at]))
            if step.action is Action.CONFLICT
            else step
            for at, step in enumerate(steps)
        )


class SeriesMerger:
    """Turns a series into steps, by merging each commit in memory."""

    def __init__(self, state: ForkState, options: PickOptions, tools: ConflictTools) -> None:
        self._state, self._session, self._options = state, state.session, options
        self._tools = tools
        self._exclude = Globs(options.exclude, state.session.fork.prefix)
        self._sources: dict[ObjectId, _Source] = {}
        self._applied: list[Patch] = []
        self.tree = state.vendored_tree
        """The vendored tree, as far as the latest series has got."""

    def steps(self, todos: Sequence[Todo], unadapted: Collection[ObjectId] = ()) -> Iterator[Step]:
        """Decide a series, a step at a time. Each call starts again from the fork's commit.

        No other branch is searched for a version of the `unadapted` commits.
        """
        self.tree, self._applied = self._state.vendored_tree.copy(), []
        if new := [todo for todo in todos if todo.commit not in self._sources]:
            picks = [todo.commit for todo in todos if not isinstance(todo, Revert)]
            self._session.patches.load(picks)
            self._sources |= {todo.commit: self._source_of(todo) for todo in new}
            patches = [self._sources[commit].patch for commit in picks]
            self._state.prefetch(patches)
            self._state.merger.prepare([Series(patches, self.tree)])
        for index, todo in enumerate(todos):
            commit, patch, excluded = self._sources[todo.commit]
            is_revert = isinstance(todo, Revert | LocalRevert)
            subject = f'Revert "{commit.subject}"' if is_revert else commit.subject
            original = Original(todo, subject, commit.message, commit.author)
            step = Step(original, Action.SKIP, excluded=excluded)
            yield self._decide(step, patch, todos[index + 1 :], todo.commit not in unadapted)

    def _source_of(self, todo: Todo) -> _Source:
        session = self._session
        if isinstance(todo, Revert):
            pick = session.scratch.commit(todo.undoes)
            return _Source(pick, self._state.history.diffs([pick])[0].reversed())
        whole = session.patches.patch(todo.commit)
        whole = whole.reversed() if isinstance(todo, LocalRevert) else whole
        globs = sorted(set(filter(None, map(self._exclude.first_match, whole.paths))))
        commit = session.patches.commit(todo.commit)
        return _Source(commit, self._without_excluded(whole), tuple(globs))

    def _decide(self, step: Step, patch: Patch, later: Sequence[Todo], may_reuse: bool) -> Step:
        todo = step.todo
        if isinstance(todo, Omit):
            action = Action.REFUSE if todo.is_refused else Action.SKIP
            return replace(step, action=action, reason=todo.reason)
        assert not isinstance(todo, Replay), "only a bump replays"
        unmerged = todo.unmerged if isinstance(todo, Pick) else None
        if not patch.changes:
            empty = "all of its paths are excluded" if step.excluded else "it is an empty commit"
            return replace(step, reason=empty)
        merge = self._state.merger.merge(patch, self.tree)
        status = self._status(todo, patch, merge, later)
        if status.is_held:
            return replace(step, reason="; ".join(filter(None, [status.evidence, todo.note])))
        if refusal := self._refusal(unmerged, patch, merge):
            return replace(step, action=Action.REFUSE, reason=refusal)
        step = replace(step, action=Action.PICK, edits=merge.edits, conflicts=merge.conflicts)
        if merge.conflicts:
            settled = self._adapted(step, patch) if may_reuse and isinstance(todo, Pick) else None
            settler, may_guess = self._tools.settler, self._options.resolve
            if not (settled := settled or settler.settle(step, self.tree.file, may_guess)):
                # The later steps are predicted as if this one were skipped.
                reason = describe_conflicts(merge.conflicts, self._session.fork.tests)
                return replace(step, action=Action.CONFLICT, reason=reason)
            step = settled
        if step.action is Action.SKIP:
            return step
        self.tree.apply(step.edits)
        self._applied.append(patch)
        left_out = step.excluded and f"without {listing(step.excluded)}"
        notes = (todo.note or status.evidence, unmerged, left_out, step.reason)
        return replace(step, reason="; ".join(note for note in notes if note) or APPLIES_CLEANLY)

    def _adapted(self, step: Step, patch: Patch) -> Step | None:
        """Settle a conflicting step with the nearest branch's version that applies, if any does."""
        adaptations, source = self._tools.adaptations, step.todo.commit
        for adaptation in adaptations.of(source):
            edits = self._edits_of(adaptation, patch)
            if edits is None or not adaptations.is_sound(adaptation, source):
                continue
            resolved = tuple(conflict.path for conflict in step.conflicts)
            differing = {p for p, _ in edits.items() ^ step.edits.items()}.difference(resolved)
            settlement = Settlement(
                resolved,
                tuple(sorted(differing)),
                tuple(trailers.resolved_by(adaptation.commit.message)),
                AdaptedFrom(adaptation.commit.id, adaptation.branch),
            )
            return step.settled(edits, settlement)
        return None

    def _edits_of(self, adaptation: Adaptation, patch: Patch) -> dict[str, Entry | None] | None:
        """What another branch's version of a patch would change here. None if it does not apply."""
        scratch, theirs = self._session.scratch, adaptation.patch
        if not theirs.changes:
            return None
        # Where that branch lacks a file or excluded it, its version says nothing about ours.
        there = TreeBuilder.before(scratch, theirs)
        excluded = trailers.declared(adaptation.commit.message, "excluded")
        is_excluded = Globs(excluded, self._session.fork.prefix)
        unseen = {
            path
            for path, old, _ in patch.changes
            if path in is_excluded or (old and self.tree.file(path) and not there.file(path))
        }
        edits: dict[str, Entry | None] = {}
        tree = self.tree.copy()
        for part in (
            self._without_excluded(theirs),
            part_of(scratch, patch, unseen - theirs.paths),
        ):
            merge = self._state.merger.merge(part, tree)
            if merge.conflicts or self._refusal(None, part, merge):
                return None
            tree.apply(merge.edits)
            edits |= merge.edits
        return edits

    def _status(
        self, todo: Todo, patch: Patch, merge: Merge, later: Sequence[Todo]
    ) -> ChangeStatus:
        """Whether the fork has a commit, at this point of the series."""
        contains = self._state.contains
        if isinstance(todo, Revert | LocalRevert):
            return SAME_CONTENT if merge.changes_nothing else ChangeStatus(Presence.ABSENT)
        if merge.changes_nothing:
            status = contains.commit(todo.commit, patch)
            return status if status.is_held else SAME_CONTENT
        status = contains.by_history(todo.commit, patch)
        if status.is_held and self._was_just_undone(patch):
            return ChangeStatus(Presence.REVERTED, "an earlier step undoes it")
        # The series would only bring it back and take it out again.
        if status.replaced_by and any(other.commit in status.replaced_by for other in later):
            return status._replace(presence=Presence.PICKED)
        return status

    def _refusal(self, unmerged: str | None, patch: Patch, merge: Merge) -> str | None:
        if unmerged and not self._options.allow_open:
            return f"{unmerged}. Pass --allow-open to pick it anyway"
        conflicted = {conflict.path for conflict in merge.conflicts}
        removed = set()
        for path, old, _ in patch.changes:
            if old is None and merge.edits.get(path) and path not in conflicted:
                gone = [d for d in directories_of(path) if self._fork_removed(d, patch)]
                removed.update(gone[-1:])
        if not removed:
            return None
        flags = " ".join(f"--exclude {shlex.quote(directory)}" for directory in sorted(removed))
        return f"it adds files to {listing(sorted(removed))}, which the fork removed. Pass {flags}"

    def _fork_removed(self, directory: str, patch: Patch) -> bool:
        is_there = self.tree.has_directory(directory) or directory in patch.new_directories
        return not is_there and self._state.has_removed(directory)

    def _was_just_undone(self, patch: Patch) -> bool:
        """Whether an earlier step of this series has reverted a patch that the fork had."""
        touching = [other for other in self._applied if not other.paths.isdisjoint(patch.paths)]
        return bool(touching) and (
            self._state.trials.is_missing_from(patch, self.tree)
            or any(
                reverts(self._session.scratch, one, patch, says_revert=False) for one in touching
            )
        )

    def _without_excluded(self, patch: Patch) -> Patch:
        kept = {path: new for path, _, new in patch.changes if path not in self._exclude}
        if len(kept) == len(patch.changes):
            return patch
        names = {
            path.rpartition("/")[2]
            for path, old, _ in patch.changes
            if not old and path not in kept
        }
        if moved := [
            path for path, new in kept.items() if not new and path.rpartition("/")[2] in names
        ]:
            log.warning("Moving %s to an excluded place amounts to deleting it.", listing(moved))
        return part_of(self._session.scratch, patch, kept)


def describe_conflicts(conflicts: Sequence[Conflict], is_test: Globs) -> str:
    """Say in a phrase which files conflict, and whether they are source or tests."""
    tests = [conflict.path for conflict in conflicts if conflict.path in is_test]
    sources = [conflict.path for conflict in conflicts if conflict.path not in tests]
    if not sources:
        return f"conflicts in tests only: {listing(tests, 3)}"
    also = f", and in {count(len(tests), 'test')}" if tests else ""
    return f"conflicts in source: {listing(sources, 3)}{also}"
