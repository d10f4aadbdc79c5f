"""The commits that put a new base into the fork."""

import logging
import re
from collections.abc import Sequence

from syncer.bump.moves import moves_between
from syncer.errors import RefusedError
from syncer.fork import trailers
from syncer.fork.account import Account, Fate
from syncer.fork.base import Base, last_sync, searching_deeper
from syncer.fork.pin import read_pin
from syncer.fork.workspace import Workspace
from syncer.git.objects import Edits, ObjectId, short
from syncer.git.writer import NewCommit
from syncer.phrases import count, listing

log = logging.getLogger(__name__)

_LISTED = 200


def check_sync(account: Account) -> None:
    """Refuse a sync that would lose something, or leave something wrong."""
    survey, fork = account.survey, account.survey.space.fork
    base, table = survey.base, fork.config.fork
    if not base.is_fetched and survey.space.store.tree_of(base.arrival) != base.tree:
        raise RefusedError(
            f"The base {short(base.commit)} cannot be fetched, so edits that its sync commit "
            "folded in would be lost unseen. Name a repository that has it under [base]."
        )
    if not fork.is_pinned:
        _refuse_a_reverted_bump(account)
        return
    if read_pin(fork, survey.tip).checksums:
        raise RefusedError(
            f"{table.pin_file} also holds checksums or links that belong to the pinned commit, "
            "which a new hash would leave stale. Set fork.pin_build_file to the file that says "
            "what to build, such as cmake/llvm-build-info.json."
        )
    if lost := [short(fate.commit.id) for fate in account.fates if fate.next != "drop"]:
        raise RefusedError(
            f"The pinned commit carries {listing(lost)}, which {short(account.target.commit)} "
            "lacks. Bump the LLVM fork first and name its new commit here, or give each up "
            "with --drop. `syncer carried` lists them."
        )


def _refuse_a_reverted_bump(account: Account) -> None:
    """Kept as a patch, such a revert would take that whole range out of every later base."""
    space = account.survey.space
    for fate in account.patches:
        said = re.search(r"^This reverts commit ([0-9a-f]{40})", fate.commit.message, re.MULTILINE)
        undone = space.fork.repo.resolve(said[1]) if said and fate.next != "drop" else None
        if undone and fate.commit.id not in account.overrides.keep:
            commit = space.store.commit(undone)
            may_sync = commit.parents[1:] or trailers.subtree_splits(commit.message)
            if may_sync and commit.parents and moves_between(space, commit.parents[0], undone):
                name = short(fate.commit.id)
                raise RefusedError(
                    f"{name} reverts an earlier bump. Kept, it would take all of that bump out of "
                    f"the new base too. Pass --drop {name}, or --keep {name} if you mean that."
                )


def write_sync(account: Account) -> tuple[ObjectId, list[Fate]]:
    """The fork's commit on the new base, and the patches that are still to be applied to it."""
    survey, space = account.survey, account.survey.space
    waiting = [fate for fate in account.fates if fate.next != "drop"]
    if space.fork.is_pinned:
        return with_pin(space, survey.tip, account.target.commit, _message(account)), []
    if space.fork.prefix:
        return _subtree(account), waiting
    edits, waiting = _merged_in(account, waiting)
    me, base = space.fork.repo.identity(), account.target.commit
    take_history(space, base)
    [content] = space.writer.write_unsigned(base, [NewCommit(me, "\n", edits)])
    return space.writer.commit(content, [survey.tip, base], _message(account, waiting), me), waiting


def with_pin(space: Workspace, parent: ObjectId, commit: ObjectId, message: str) -> ObjectId:
    fork, pin = space.fork, read_pin(space.fork, parent)
    text = pin.text_with(commit)
    entry = pin.entry._replace(id=commit if text is None else space.store.write("blob", text))
    new = NewCommit(fork.repo.identity(), message, {fork.config.fork.pin_file: entry})
    return space.writer.write(parent, [new])[0]


def take_history(space: Workspace, commit: ObjectId) -> None:
    """A merge needs upstream's commits whole, which the blobless cache cannot give."""
    log.info("Fetching the history of %s into the fork", short(commit))
    space.fork.repo.fetch_history(space.fork.base_url, commit)


def _subtree(account: Account) -> ObjectId:
    survey, space, target = account.survey, account.survey.space, account.target
    fork, writer, me = space.fork, space.writer, space.fork.repo.identity()
    tree = writer.replace_copy(survey.tip, target.draft(space.store))
    marks = [f"git-subtree-dir: {fork.prefix}", f"git-subtree-split: {target.commit}"]
    # The newest sync is found by its date, also by git subtree, so a slow clock must not hide it.
    latest = space.store.commit(survey.tip).committed
    if fork.config.bump.shape == "single":
        return writer.commit(tree, [survey.tip], _message(account, marks=marks), me, latest)
    parents = _last_squash(space, survey.tip)
    message = "\n".join(
        [_squash_subject(fork.prefix, survey.base, target, parents), "", *marks, ""]
    )
    squash = writer.commit(target.tree, parents, message, me, latest)
    return writer.commit(tree, [survey.tip, squash], _message(account), me, latest)


def _last_squash(space: Workspace, tip: ObjectId) -> list[ObjectId]:
    """The parent that git subtree gives a squash commit, so that its own merges find their base."""
    repo, prefix = space.fork.repo, space.fork.prefix
    sync = searching_deeper(repo, lambda: last_sync(repo, tip, prefix))
    if sync is None:
        return []
    return [sync.parents[1] if sync.parents[1:] else sync.id]


def _squash_subject(prefix: str, old: Base, new: Base, parents: Sequence[ObjectId]) -> str:
    """Unlike git subtree's, it lists no subjects: GitHub would take each #N for the fork's own."""
    if parents:
        return f"Squashed '{prefix}/' changes from {short(old.commit)}..{short(new.commit)}"
    return f"Squashed '{prefix}/' content from commit {short(new.commit)}"


def _merged_in(account: Account, fates: Sequence[Fate]) -> tuple[Edits, list[Fate]]:
    """The patches that a merge keeps as they are, and those that must follow it as commits."""
    space = account.survey.space
    tree, later, held_back = account.target.draft(space.store), [], set[str]()
    for fate in fates:
        is_whole = fate.kind != "unexplained" and fate.message == fate.commit.message
        if fate.next == "keep" and is_whole and held_back.isdisjoint(fate.paths):
            merge = account.merge(fate, tree)
            if not merge.conflicts:
                tree.apply(merge.edits)
                continue
        later.append(fate)
        held_back |= fate.paths
    return space.store.diff(account.target.tree, tree.write(), tree.source).edits, later


def _message(account: Account, follow: Sequence[Fate] = (), marks: Sequence[str] = ()) -> str:
    fork, old, new = account.survey.space.fork, account.survey.base.commit, account.target.commit
    config = fork.config
    paragraphs = [f"{config.fork.subject_prefix} Bump {fork.base_repo} to {short(new)}".strip()]
    dropped = [fate for fate in account.fates if fate.next == "drop"]
    for heading, fates in (("Dropped:", dropped), ("Applied again after this merge:", follow)):
        rows = [f"- {short(f.commit.id)} {f.commit.subject}" for f in fates[:_LISTED]]
        rows += [f"- {count(len(fates) - _LISTED, 'other')}"] if fates[_LISTED:] else []
        paragraphs += ["\n".join([heading, *rows])] if rows else []
    footer = [*marks, f"{trailers.BASE}: {new}", f"{trailers.PREVIOUS_BASE}: {old}"]
    return "\n\n".join([*paragraphs, "\n".join(footer)]) + "\n"
