"""The commits that put a new base into the fork."""

import logging
import re
from collections.abc import Sequence

from syncer.bump.moves import moves_between
from syncer.bump.rebase import PatchAction, RebasePlan
from syncer.errors import RefusedError
from syncer.fork import trailers
from syncer.fork.base import Base, last_sync, searching_deeper
from syncer.fork.pin import read_pin
from syncer.fork.session import Session
from syncer.git.objects import Edits, ObjectId, short
from syncer.git.writer import NewCommit
from syncer.phrases import count, listing

log = logging.getLogger(__name__)

_LISTED = 200


def check_sync(rebase: RebasePlan) -> None:
    """Refuse a sync that would lose something, or leave something wrong."""
    state, fork = rebase.state, rebase.state.session.fork
    base, table = state.base, fork.config.fork
    if not base.is_fetched and state.session.scratch.tree_of(base.arrival) != base.tree:
        raise RefusedError(
            f"The base {short(base.commit)} cannot be fetched, so edits that its sync commit "
            "folded in would be lost unseen. Name a repository that has it under [base]."
        )
    if not fork.is_pinned:
        _refuse_a_reverted_bump(rebase)
        return
    if read_pin(fork, state.tip).checksums:
        raise RefusedError(
            f"{table.pin_file} also holds checksums or links that belong to the pinned commit, "
            "which a new hash would leave stale. Set fork.pin_build_file to the file that says "
            "what to build, such as cmake/llvm-build-info.json."
        )
    if lost := [short(action.commit.id) for action in rebase.actions if action.next != "drop"]:
        raise RefusedError(
            f"The pinned commit carries {listing(lost)}, which {short(rebase.target.commit)} "
            "lacks. Bump the LLVM fork first and name its new commit here, or give each up "
            "with --drop. `syncer carried` lists them."
        )


def _refuse_a_reverted_bump(rebase: RebasePlan) -> None:
    """Kept as a patch, such a revert would take that whole range out of every later base."""
    session = rebase.state.session
    for action in rebase.patches:
        said = re.search(
            r"^This reverts commit ([0-9a-f]{40})", action.commit.message, re.MULTILINE
        )
        undone = session.fork.repo.resolve(said[1]) if said and action.next != "drop" else None
        if undone and action.commit.id not in rebase.overrides.keep:
            commit = session.scratch.commit(undone)
            may_sync = commit.parents[1:] or trailers.subtree_splits(commit.message)
            if may_sync and commit.parents and moves_between(session, commit.parents[0], undone):
                name = short(action.commit.id)
                raise RefusedError(
                    f"{name} reverts an earlier bump. Kept, it would take all of that bump out of "
                    f"the new base too. Pass --drop {name}, or --keep {name} if you mean that."
                )


def write_sync(rebase: RebasePlan) -> tuple[ObjectId, list[PatchAction]]:
    """The fork's commit on the new base, and the patches that are still to be applied to it."""
    state, session = rebase.state, rebase.state.session
    waiting = [action for action in rebase.actions if action.next != "drop"]
    if session.fork.is_pinned:
        return with_pin(session, state.tip, rebase.target.commit, _message(rebase)), []
    if session.fork.prefix:
        return _subtree(rebase), waiting
    edits, waiting = _merged_in(rebase, waiting)
    me, base = session.fork.repo.identity(), rebase.target.commit
    take_history(session, base)
    [content] = session.writer.write_unsigned(base, [NewCommit(me, "\n", edits)])
    return session.writer.commit(content, [state.tip, base], _message(rebase, waiting), me), waiting


def with_pin(session: Session, parent: ObjectId, commit: ObjectId, message: str) -> ObjectId:
    fork, pin = session.fork, read_pin(session.fork, parent)
    text = pin.text_with(commit)
    entry = pin.entry._replace(id=commit if text is None else session.scratch.write("blob", text))
    new = NewCommit(fork.repo.identity(), message, {fork.config.fork.pin_file: entry})
    return session.writer.write(parent, [new])[0]


def take_history(session: Session, commit: ObjectId) -> None:
    """A merge needs upstream's commits whole, which the blobless cache cannot give."""
    log.info("Fetching the history of %s into the fork", short(commit))
    session.fork.repo.fetch_history(session.fork.base_url, commit)


def _subtree(rebase: RebasePlan) -> ObjectId:
    state, session, target = rebase.state, rebase.state.session, rebase.target
    fork, writer, me = session.fork, session.writer, session.fork.repo.identity()
    tree = writer.replace_copy(state.tip, target.tree_builder(session.scratch))
    marks = [f"git-subtree-dir: {fork.prefix}", f"git-subtree-split: {target.commit}"]
    # The newest sync is found by its date, also by git subtree, so a slow clock must not hide it.
    latest = session.scratch.commit(state.tip).committed
    if fork.config.bump.shape == "single":
        return writer.commit(tree, [state.tip], _message(rebase, marks=marks), me, latest)
    parents = _last_squash(session, state.tip)
    message = "\n".join([_squash_subject(fork.prefix, state.base, target, parents), "", *marks, ""])
    squash = writer.commit(target.tree, parents, message, me, latest)
    return writer.commit(tree, [state.tip, squash], _message(rebase), me, latest)


def _last_squash(session: Session, tip: ObjectId) -> list[ObjectId]:
    """The parent that git subtree gives a squash commit, so that its own merges find their base."""
    repo, prefix = session.fork.repo, session.fork.prefix
    sync = searching_deeper(repo, lambda: last_sync(repo, tip, prefix))
    if sync is None:
        return []
    return [sync.parents[1] if sync.parents[1:] else sync.id]


def _squash_subject(prefix: str, old: Base, new: Base, parents: Sequence[ObjectId]) -> str:
    """Unlike git subtree's, it lists no subjects: GitHub would take each #N for the fork's own."""
    if parents:
        return f"Squashed '{prefix}/' changes from {short(old.commit)}..{short(new.commit)}"
    return f"Squashed '{prefix}/' content from commit {short(new.commit)}"


def _merged_in(
    rebase: RebasePlan, actions: Sequence[PatchAction]
) -> tuple[Edits, list[PatchAction]]:
    """The patches that a merge keeps as they are, and those that must follow it as commits."""
    session = rebase.state.session
    tree, later, held_back = rebase.target.tree_builder(session.scratch), [], set[str]()
    for action in actions:
        is_whole = action.kind != "unexplained" and action.message == action.commit.message
        if action.next == "keep" and is_whole and held_back.isdisjoint(action.paths):
            merge = rebase.merge(action, tree)
            if not merge.conflicts:
                tree.apply(merge.edits)
                continue
        later.append(action)
        held_back |= action.paths
    return session.scratch.diff(rebase.target.tree, tree.write(), tree.source).edits, later


def _message(
    rebase: RebasePlan, follow: Sequence[PatchAction] = (), marks: Sequence[str] = ()
) -> str:
    fork, old, new = rebase.state.session.fork, rebase.state.base.commit, rebase.target.commit
    config = fork.config
    paragraphs = [f"{config.fork.subject_prefix} Bump {fork.base_repo} to {short(new)}".strip()]
    dropped = [action for action in rebase.actions if action.next == "drop"]
    for heading, actions in (("Dropped:", dropped), ("Applied again after this merge:", follow)):
        rows = [f"- {short(f.commit.id)} {f.commit.subject}" for f in actions[:_LISTED]]
        rows += [f"- {count(len(actions) - _LISTED, 'other')}"] if actions[_LISTED:] else []
        paragraphs += ["\n".join([heading, *rows])] if rows else []
    footer = [*marks, f"{trailers.BASE}: {new}", f"{trailers.PREVIOUS_BASE}: {old}"]
    return "\n\n".join([*paragraphs, "\n".join(footer)]) + "\n"
