"""Folds the moves of a pin that one command made into one commit, which says what the pin holds.

Each step moves the pin in a commit of its own, so that a pause finds its branch as in any layout.
"""

from collections import Counter
from collections.abc import Sequence

from syncer.fork.patch_stack import identity
from syncer.fork.session import Session
from syncer.git.objects import Commit, ObjectId
from syncer.git.writer import NewCommit
from syncer.phrases import count
from syncer.sequencer.message import listed
from syncer.sequencer.steps import BumpOptions, Operation


def fold_pin_moves(
    session: Session, operation: Operation, origin: ObjectId, tip: ObjectId
) -> ObjectId:
    """The tip with its last moves as one commit. A person's commits stay, and all before them."""
    fork, layout = session.fork, session.fork.layout
    if layout.is_vendored or tip == origin:
        return tip
    bump = operation if isinstance(operation, BumpOptions) else None
    moves: list[Commit] = []
    for commit in fork.repo.commits("--first-parent", f"{origin}..{tip}"):
        if not ((bump and commit.id == bump.sync) or _only_adds_patches(session, commit)):
            break
        moves.insert(0, commit)
    if bump and bump.replays and moves and moves[0].id == bump.sync:
        message = _bump_message(session, bump, moves[0].message, tip)
    elif len(moves) > 1:
        message = _patches_message(session, moves[0].parents[0], tip)
    else:
        return tip
    parent, scratch = moves[0].parents[0], session.scratch
    edits = scratch.diff(scratch.tree_of(parent), scratch.tree_of(tip), fork.repo).edits
    return session.writer.write(parent, [NewCommit(fork.repo.identity(), message, edits)])[0]


def _only_adds_patches(session: Session, commit: Commit) -> bool:
    """Whether a commit is as a step writes it: a move of the pin to a commit that syncer made."""
    fork = session.fork
    if len(commit.parents) != 1 or fork.layout.synced_to(commit):
        return False
    [parent] = commit.parents
    if fork.repo.changed_files(parent, commit.id, "ADMT") != [fork.config.fork.pin_file]:
        return False
    return bool(fork.layout.patches_between(session, parent, commit.id))


def _bump_message(session: Session, bump: BumpOptions, message: str, tip: ObjectId) -> str:
    """The sync's message, with what became of the patches that were to follow it."""
    layout, tag = session.fork.layout, session.fork.config.fork.subject_prefix
    applied = layout.patches_between(session, bump.sync, tip)
    copies = Counter(identity(commit, tag) for commit in applied)
    base = layout.find_base(session, bump.origin)
    before = {commit.id: commit for commit in layout.own_commits(session, base, bump.origin)}
    kept: list[Commit] = []
    left_out: list[Commit] = []
    for commit in filter(None, map(before.get, bump.replays)):
        key = identity(commit, tag)
        (kept if copies[key] > 0 else left_out).append(commit)
        copies[key] -= 1
    # What is left has no original, as the unexplained differences have none.
    kept += (commit for commit in applied if copies[identity(commit, tag)] > 0)
    head, _, trailers = message.rstrip().rpartition("\n\n")
    lists = [*listed(session.fork, "Kept:", kept), *listed(session.fork, "Left out:", left_out)]
    return "\n\n".join([head, *lists, trailers]) + "\n"


def _patches_message(session: Session, parent: ObjectId, tip: ObjectId) -> str:
    fork = session.fork
    added: Sequence[Commit] = fork.layout.patches_between(session, parent, tip)
    subject = f"Patch {fork.config.upstream.repo} with {count(len(added), 'commit')}"
    subject = f"{fork.config.fork.subject_prefix} {subject}".strip()
    return "\n\n".join([subject, *listed(fork, "Added:", added)]) + "\n"
