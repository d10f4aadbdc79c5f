"""Deciding what to do with each commit of a series."""

import logging
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from syncer.fork.contains import SAME_CONTENT
from syncer.fork.presence import ChangeStatus, Presence
from syncer.fork.state import ForkState
from syncer.git.lines import reverts
from syncer.git.merge import Conflict, Merge, Series
from syncer.git.objects import Commit, ObjectId, Patch, directories_of
from syncer.git.tree_builder import part_of
from syncer.globs import Globs
from syncer.phrases import count, listing
from syncer.sequencer.steps import (
    APPLIES_CLEANLY,
    Action,
    LocalRevert,
    Omit,
    Original,
    Pick,
    PickOptions,
    Replay,
    Revert,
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


class SeriesMerger:
    """Turns a series into steps, by merging each commit in memory."""

    def __init__(self, state: ForkState, options: PickOptions) -> None:
        self._state, self._session, self._options = state, state.session, options
        self._exclude = Globs(options.exclude, state.session.fork.prefix)
        self._sources: dict[ObjectId, _Source] = {}
        self._applied: list[Patch] = []
        self.tree = state.vendored_tree
        """The vendored tree, as far as the latest series has got."""

    def steps(self, todos: Sequence[Todo]) -> Iterator[Step]:
        """Decide a series, a step at a time. Each call starts again from the fork's commit."""
        self.tree, self._applied = self._state.vendored_tree.copy(), []
        if new := [todo for todo in todos if todo.commit not in self._sources]:
            picks = [todo.commit for todo in todos if not isinstance(todo, Revert)]
            self._session.patches.load(picks, "picks")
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
            yield self._decide(step, patch, todos[index + 1 :])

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

    def _decide(self, step: Step, patch: Patch, later: Sequence[Todo]) -> Step:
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
        if merge.conflicts:
            # The later steps are predicted as if this one were skipped.
            return replace(
                step,
                action=Action.CONFLICT,
                reason=describe_conflicts(merge.conflicts, self._session.fork.tests),
                edits=merge.edits,
                conflicts=merge.conflicts,
            )
        self.tree.apply(merge.edits)
        self._applied.append(patch)
        left_out = step.excluded and f"without {listing(step.excluded)}"
        notes = "; ".join(
            note for note in (todo.note or status.evidence, unmerged, left_out) if note
        )
        return replace(step, action=Action.PICK, reason=notes or APPLIES_CLEANLY, edits=merge.edits)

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
        """What the fork had at the start, a revert earlier in this plan may take away."""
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
    tests = [conflict.path for conflict in conflicts if conflict.path in is_test]
    sources = [conflict.path for conflict in conflicts if conflict.path not in tests]
    if not sources:
        return f"conflicts in tests only: {listing(tests, 3)}"
    also = f", and in {count(len(tests), 'test')}" if tests else ""
    return f"conflicts in source: {listing(sources, 3)}{also}"
