"""The commits that move the base: finding them, checking and writing one, and replaying patches."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial

from syncer.bump.obsolete import ALSO_REVERTED
from syncer.bump.rebase import Overrides, PatchAction, RebasePlan, RebasePlanner
from syncer.errors import RefusedError
from syncer.fork import trailers
from syncer.fork.ancestry import BaseAncestry
from syncer.fork.base import find_base, new_base
from syncer.fork.layout.protocol import Sync
from syncer.fork.patch_stack import identity
from syncer.fork.session import Session
from syncer.fork.state import ForkState
from syncer.git.objects import Commit, ObjectId, Patch, short
from syncer.git.tree_builder import TreeBuilder, part_of
from syncer.patches.compare import Overlap
from syncer.patches.lines import NEARLY_ALL
from syncer.patches.survival import reverts
from syncer.phrases import listing
from syncer.pick.merging import describe_conflicts
from syncer.sequencer.message import listed
from syncer.sequencer.pause import Pause
from syncer.sequencer.steps import (
    APPLIES_CLEANLY,
    Action,
    BumpOptions,
    Original,
    Plan,
    Replay,
    Step,
)
from syncer.upstream import messages, wording

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class BaseMove:
    """A commit that moves the base."""

    commit: Commit
    """Its first parent is on the old base."""
    old: ObjectId
    new: ObjectId


def moves_between(session: Session, start: ObjectId, tip: ObjectId) -> list[BaseMove]:
    """The moves of the base in `start..tip`, oldest first."""
    if not session.fork.layout.may_move_base(session, start, tip):
        return []
    line = session.fork.repo.commits("--first-parent", f"{start}..{tip}")[::-1]
    base_of = cache(lambda commit: find_base(session, commit).commit)

    def search(commits: Sequence[Commit]) -> Iterator[BaseMove]:
        old, new = base_of(commits[0].parents[0]), base_of(commits[-1].id)
        if old != new and len(commits) == 1:
            yield BaseMove(commits[0], old, new)
        elif old != new:
            yield from search(commits[: len(commits) // 2])
            yield from search(commits[len(commits) // 2 :])

    return list(search(line)) if line[0].parents and base_of(start) != base_of(tip) else []


def check_sync(rebase: RebasePlan) -> None:
    """Refuse a sync that would lose something, or leave something wrong."""
    state, base = rebase.state, rebase.state.base
    if not base.is_fetched and state.session.scratch.tree_of(base.arrival) != base.tree:
        raise RefusedError(
            f"The base {short(base.commit)} cannot be fetched, so edits that its sync commit "
            "folded in would be lost unseen. Name a repository that has it under [base]."
        )
    layout, kept = state.session.fork.layout, [one for one in rebase.actions if one.is_to_apply]
    # A new revert needs nothing but a place to go.
    old = [one for one in kept if not (one.is_new and one.reverts and layout.takes_patches)]
    layout.refuse_unsafe_sync(state.tip, rebase.target, [action.commit.id for action in old])
    syncs = RecentSyncs(state)
    # Kept as a patch, such a revert would take that whole range out of every later base.
    for action in rebase.patches:
        is_forks = action.kind == "local" and not action.is_new
        is_in_doubt = is_forks and action.commit.id not in rebase.overrides.keep
        if is_in_doubt and action.next != "drop" and syncs.is_reverted_by(action.commit):
            name = short(action.commit.id)
            raise RefusedError(
                f"{name} reverts an earlier bump. Kept, it would take all of that bump out of "
                f"the new base too. Pass --drop {name}, or --keep {name} if you mean that."
            )


def warn_of_lost_backports(rebase: RebasePlan) -> None:
    """Name the fixes that the old base's branch had backported, and that the new base lacks."""
    state, graph = rebase.state, rebase.state.session.upstream.graph
    new = BaseAncestry(state.session, rebase.target, state.trials)
    kept = {source for one in rebase.actions if one.next != "drop" for source in one.sources}
    lost = [
        short(commit)
        for commit in state.ancestry.backported()
        if commit not in kept
        and not new.has_taken(graph[commit])
        and state.contains.commit(commit).is_held
    ]
    if lost:
        log.warning("The new base lacks %s, which the old one had as backports.", listing(lost, 20))


def write_sync(rebase: RebasePlan) -> tuple[ObjectId, list[PatchAction]]:
    """The fork's commit on the new base, and the patches that are still to be applied to it."""
    state, session = rebase.state, rebase.state.session
    waiting = [action for action in rebase.actions if action.is_to_apply]
    layout, tree, follow = session.fork.layout, rebase.target.tree_builder(session.scratch), []
    if layout.merges_patches:
        follow = waiting = _merge_into(tree, rebase, waiting)
    sync = Sync(state.tip, state.base, rebase.target, tree, partial(_message, rebase, follow))
    return layout.write_sync(session, sync), waiting


def _merge_into(
    tree: TreeBuilder, rebase: RebasePlan, actions: Sequence[PatchAction]
) -> list[PatchAction]:
    """Apply the patches that a merge keeps as they are. Returns those that must follow it."""
    later, held_back = [], set[str]()
    for action in actions:
        is_whole = not action.is_new and action.message == action.commit.message
        if action.next == "keep" and is_whole and held_back.isdisjoint(action.paths):
            merge = rebase.merge(action, tree)
            if not merge.conflicts:
                tree.apply(merge.edits)
                continue
        later.append(action)
        held_back |= action.paths
    return later


def _message(rebase: RebasePlan, follow: Sequence[PatchAction], marks: Sequence[str]) -> str:
    fork, old, new = rebase.state.session.fork, rebase.state.base.commit, rebase.target.commit
    config = fork.config
    subject = f"Bump {fork.base_repo} to {short(new)}"
    if old == new:
        subject = f"Change the patches on {fork.base_repo} {short(new)}"
    paragraphs = [f"{config.fork.subject_prefix} {subject}".strip()]
    for heading, actions in (
        ("Dropped:", [action for action in rebase.actions if action.next == "drop"]),
        ("Carried by the new pin:", [action for action in rebase.actions if action.is_in_target]),
        ("Applied again after this merge:", follow),
    ):
        paragraphs += listed(fork, heading, [action.commit for action in actions])
    footer = [*marks, *(f"{ALSO_REVERTED}: {commit}" for commit in rebase.also_reverted)]
    footer += [f"{trailers.BASE}: {new}", f"{trailers.PREVIOUS_BASE}: {old}"]
    return "\n\n".join([*paragraphs, "\n".join(footer)]) + "\n"


# How many of the fork's latest merges and syncs are looked at.
_RECENT = 50


class RecentSyncs:
    """The latest commits that may have moved the base of one commit of the fork."""

    def __init__(self, state: ForkState) -> None:
        self._state, self._session = state, state.session
        has_syncs = state.session.fork.layout.history_tells_base
        self._syncs = state.history.merges_and_syncs[:_RECENT] if has_syncs else []
        self._tree = cache(state.session.vendored_tree)
        self._brought = cache(self._find_brought)

    def is_reverted_by(self, commit: Commit) -> bool:
        """Whether a commit undoes nearly all that one of them brought from upstream."""
        history, scratch = self._state.history, self._session.scratch
        patch, is_revert = history.patch(commit).patch, wording.says_revert(commit.message)
        for sync in self._syncs:
            if history.position[sync.id] < history.position[commit.id]:
                continue
            before, after = self._tree(sync.parents[0]), self._tree(sync.id)
            restored = [p for p, _, new in patch.changes if new == before.file(p) != after.file(p)]
            if not (restored or is_revert) or not (brought := self._brought(sync)):
                continue
            nearly_all = NEARLY_ALL * len(brought.paths)
            if len(brought.paths & patch.paths) < nearly_all:
                continue
            # The last patch that is replayed can restore a file too, and takes back no line.
            restores = len(brought.paths.intersection(restored)) >= nearly_all
            overlap = Overlap(scratch, brought, patch, self._session.fork.tests)
            if (restores and overlap.undone) or reverts(scratch, patch, brought, is_revert):
                return not self._reverts_upstreams(commit)
        return False

    def _find_brought(self, sync: Commit) -> Patch | None:
        """Upstream's changes in a sync, in the files that it edits. None if it moves no base."""
        session, scratch = self._session, self._session.scratch
        if not (moves := moves_between(session, sync.parents[0], sync.id)):
            return None
        [edits] = self._state.history.diffs([sync])
        if scratch.missing(ends := [moves[0].old, moves[-1].new]):
            return edits if edits.changes else None
        old, new = map(scratch.tree_of, ends)
        theirs, before = scratch.diff(old, new, session.base_mirror), self._tree(sync.parents[0])
        # A patch that renames or deletes a file does so again after each sync, and reverts none.
        lacked = {path for path, was, _ in theirs.changes if was and not before.file(path)}
        brought = part_of(scratch, theirs, edits.paths - lacked)
        return brought if brought.changes else None

    def _reverts_upstreams(self, commit: Commit) -> bool:
        """Whether a commit says that it reverts one of upstream's, which a sync may bring alone."""
        pointers = messages.read(commit.message, self._session.fork.config.upstream.repo).pointers
        citations = self._state.chains.citations
        by_sha = any(verb == "reverts" and citations.with_sha(target) for verb, target in pointers)
        return by_sha or bool(citations.titled(wording.title_of(commit.subject)))


def replay_steps(
    rebase: RebasePlan, actions: Iterable[PatchAction], onto: ObjectId
) -> Iterator[Step]:
    session = rebase.state.session
    tree = session.vendored_tree(onto)
    for action in actions:
        original, merge = _original(session, action), rebase.merge(action, tree)
        if action.cause == "reverted":  # since the pause began
            yield Step(original, Action.SKIP, action.reason)
        elif merge.conflicts:
            reason = describe_conflicts(merge.conflicts, session.fork.tests)
            yield Step(original, Action.CONFLICT, reason, merge.edits, merge.conflicts)
        elif merge.edits:
            tree.apply(merge.edits)
            yield Step(original, Action.PICK, APPLIES_CLEANLY, merge.edits)
        else:
            yield Step(original, Action.SKIP, "it changes nothing here")


def plan_remaining_replays(session: Session, pause: Pause, start: ObjectId) -> Plan:
    """Plan what a paused bump left to do."""
    bump, steps = pause.operation, tuple[Step, ...]()
    assert isinstance(bump, BumpOptions)
    if remaining := {todo.commit for todo in pause.remaining}:
        planner = RebasePlanner.for_target(ForkState(session, bump.origin), bump.base)
        rebase = planner.rebase(new_base(session, bump.base), Overrides(bump.keep, bump.drop))
        tag, actions = session.fork.config.fork.subject_prefix, []
        applied = session.fork.layout.patches_between(session, bump.sync, start)
        done = [identity(commit, tag) for commit in applied]
        for action in rebase.actions:
            # So a patch that a killed run has committed is not applied twice.
            if (key := identity(action.commit, tag)) in done:
                done.remove(key)
            elif action.commit.id in remaining:
                actions.append(action)
        steps = tuple(replay_steps(rebase, actions, start))
    return Plan(pause.branch, start, start, True, bump, steps)


def _original(session: Session, action: PatchAction) -> Original:
    config, commit = session.fork.config, action.commit
    tag = config.fork.subject_prefix
    # An old commit may lack the tag that the fork's rules now ask for.
    tag = "" if not session.fork.prefix or trailers.has_tag(commit.subject, tag) else f"{tag} "
    pr = next(iter(trailers.pulls(action.message, config.upstream.repo)), None)
    author = session.fork.repo.identity() if action.kind == "unexplained" else commit.author
    return Original(Replay(commit.id, pr), commit.subject, tag + action.message, author)
