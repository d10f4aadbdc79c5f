"""Deciding what to do with each commit of a series."""

import logging
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace

from syncer.fork.presence import Finding, Holding, Wanted
from syncer.fork.state import ForkState
from syncer.git.lines import undoes
from syncer.git.merge import Conflict, Merge
from syncer.git.objects import ObjectId, Patch, directories_of
from syncer.git.tree_builder import part_of
from syncer.globs import Globs
from syncer.phrases import count, listing
from syncer.sequencer.steps import (
    APPLIES_CLEANLY,
    Action,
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


class Planner:
    def __init__(self, state: ForkState, options: PickOptions) -> None:
        session = self._session = state.session
        self._state = state
        self._options = options
        self._base = state.base.tree_builder(session.scratch)
        self._merger = state.merger
        self._trials = state.trials
        self._presence = state.presence
        self._exclude = Globs(options.exclude, session.fork.prefix)
        self._tests = session.fork.tests
        self._known: dict[ObjectId, tuple[Wanted, tuple[str, ...]]] = {}
        self._start = session.vendored_tree(state.tip)
        self._applied: list[Patch] = []
        self.tree = self._start
        """The fork's copy, as far as the latest series has got."""

    def steps(self, todos: Sequence[Todo]) -> Iterator[Step]:
        """Decide a series, a step at a time. Each call starts again from the fork's commit."""
        self.tree, self._applied = self._start.copy(), []
        if new := [todo for todo in todos if todo.commit not in self._known]:
            self._session.patches.load(
                [t.commit for t in new if not isinstance(t, Revert)], "picks"
            )
            self._known |= {todo.commit: self._wanted(todo) for todo in new}
            self._state.prefetch(
                [self._known[t.commit][0].patch for t in new if not isinstance(t, Revert)]
            )
        wanted = [self._known[todo.commit][0] for todo in todos]
        if new:
            upstream = [
                w.patch for w, t in zip(wanted, todos, strict=True) if not isinstance(t, Revert)
            ]
            self._merger.prepare(upstream, self.tree)
        for index, (todo, (commit, _, _)) in enumerate(zip(todos, wanted, strict=True)):
            subject = f'Revert "{commit.subject}"' if isinstance(todo, Revert) else commit.subject
            original = Original(todo, subject, commit.message, commit.author)
            step = Step(original, Action.SKIP, excluded=self._known[todo.commit][1])
            yield self._decide(step, wanted[index], wanted[index + 1 :])

    def _wanted(self, todo: Todo) -> tuple[Wanted, tuple[str, ...]]:
        """What to apply for a target, and the globs that leave something out of it."""
        session = self._session
        if isinstance(todo, Revert):
            pick = session.scratch.commit(todo.undoes)
            trees = (
                session.scratch.tree_of(c, session.fork.prefix) for c in (pick.id, pick.parents[0])
            )
            return Wanted(
                pick, session.scratch.diff(next(trees), next(trees), session.fork.repo), None
            ), ()
        whole = session.patches.patch(todo.commit)
        globs = sorted(set(filter(None, map(self._exclude.first_match, whole.paths))))
        commit = session.patches.commit(todo.commit)
        return Wanted(commit, self._without_excluded(whole), todo.pr), tuple(globs)

    def _decide(self, step: Step, wanted: Wanted, later: Sequence[Wanted]) -> Step:
        todo, patch = step.todo, wanted.patch
        if isinstance(todo, Omit):
            action = Action.REFUSE if todo.is_refused else Action.SKIP
            return replace(step, action=action, reason=todo.reason)
        assert not isinstance(todo, Replay), "only a bump replays"
        unmerged = todo.unmerged if isinstance(todo, Pick) else None
        if not patch.changes:
            empty = "all of its paths are excluded" if step.excluded else "it is an empty commit"
            return replace(step, reason=empty)
        merge = self._merger.merge(patch, self.tree)
        finding = self._finding(todo, wanted, merge, later)
        if finding.present:
            return replace(step, reason="; ".join(filter(None, [finding.reason, todo.note])))
        if refusal := self._refusal(unmerged, patch, merge):
            return replace(step, action=Action.REFUSE, reason=refusal)
        if merge.conflicts:
            # The later steps are predicted as if this one were skipped.
            return replace(
                step,
                action=Action.CONFLICT,
                reason=describe_conflicts(merge.conflicts, self._tests),
                edits=merge.edits,
                conflicts=merge.conflicts,
            )
        self.tree.apply(merge.edits)
        self._applied.append(patch)
        left_out = step.excluded and f"without {listing(step.excluded)}"
        notes = "; ".join(
            note for note in (todo.note or finding.reason, unmerged, left_out) if note
        )
        return replace(step, action=Action.PICK, reason=notes or APPLIES_CLEANLY, edits=merge.edits)

    def _finding(
        self, todo: Todo, wanted: Wanted, merge: Merge, later: Sequence[Wanted]
    ) -> Finding:
        if merge.changes_nothing:
            return self._presence.explain(wanted)
        if isinstance(todo, Revert):
            return Finding(Holding.ABSENT)
        finding = self._presence.find(wanted)
        if finding.present:
            undone = self._was_just_undone(wanted.patch)
            return Finding(Holding.UNDONE, "an earlier step undoes it") if undone else finding
        replaced = self._presence.replaced_by(wanted, later)
        return Finding(Holding.PICKED, replaced) if replaced else finding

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
        return (
            not self.tree.has_directory(directory)
            and directory not in patch.new_directories
            and self._base.has_directory(directory)
        )

    def _was_just_undone(self, patch: Patch) -> bool:
        """What the fork had at the start, a revert earlier in this plan may take away."""
        touching = [other for other in self._applied if not other.paths.isdisjoint(patch.paths)]
        return bool(touching) and (
            self._trials.is_missing_from(patch, self.tree)
            or any(undoes(self._session.scratch, other, patch, "") for other in touching)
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
