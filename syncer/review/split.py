"""`split`: one branch of upstream's changes, and one of the fork's own on top of it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from syncer.errors import RefusedError
from syncer.files import exclusive
from syncer.fork import trailers
from syncer.fork.fork import Fork
from syncer.fork.session import Session, open_session
from syncer.git.branches import check_branch_name, move_branch
from syncer.git.objects import Commit, FileChange, ObjectId, short
from syncer.git.tree_builder import TreeBuilder
from syncer.git.writer import NewCommit
from syncer.phrases import listing
from syncer.review.commit_range import BranchCommit, CommitRange, current_branch, range_of
from syncer.sequencer.pause import Pauses


@dataclass(frozen=True)
class Split:
    """The branches that `split` made of one."""

    original: str
    sides: dict[str, list[Commit]]
    """The commits by branch: upstream's, then the fork's. Empty if there was nothing to split."""


@dataclass(frozen=True)
class _Part:
    """The changes of one commit that go to one of the new branches."""

    source: BranchCommit
    changes: Sequence[FileChange]
    message: str


def split(fork: Fork, named: str | None, names: tuple[str | None, str | None]) -> Split:
    repo, branch = fork.repo, current_branch(fork, named)
    wanted = (names[0] or f"{branch}-upstream", names[1] or f"{branch}-fork")
    if len({branch, fork.target, *wanted}) < 4:
        raise RefusedError("The two new branches need names of their own.")
    for name in wanted:
        check_branch_name(repo, name)
    with exclusive(Pauses(repo).mutex, "this fork"), open_session(fork) as session:
        commit_range = range_of(session, branch)
        parts = _parts(commit_range, fork.config.fork.subject_prefix)
        if not all(parts):
            return Split(branch, {})
        start = commit_range.start
        middle = _tip_for(session, wanted[0], start, _write(session, start, parts[0]))
        tips = middle, _tip_for(session, wanted[1], start, _write(session, middle, parts[1]))
        if session.scratch.tree_of(tips[1]) != session.scratch.tree_of(commit_range.tip):
            raise RefusedError(f"Reordering {branch} would change its content. Split it by hand.")
        for name, tip in zip(wanted, tips, strict=True):
            move_branch(repo, name, repo.branch_tip(name), tip, "syncer split")
    ranges = zip(wanted, (start, middle), tips, strict=True)
    return Split(branch, {name: repo.commits(f"{old}..{new}")[::-1] for name, old, new in ranges})


def _parts(commit_range: CommitRange, tag: str) -> tuple[list[_Part], list[_Part]]:
    if commit_range.has_sync:
        raise RefusedError(
            "It holds a bump, which keeps the fork's fixes with it. Propose it whole."
        )
    upstream, own = [], []
    for source in commit_range.commits:
        commit, message = source.commit, source.commit.message
        if len(commit.parents) != 1:
            raise RefusedError(
                f"{short(commit.id)} is a merge, which cannot be reordered. "
                "Rebase the branch first."
            )
        if source.vendored:
            tagged = message if trailers.has_tag(commit.subject, tag) else f"{tag} {message}"
            upstream.append(_Part(source, source.vendored, tagged))
        if source.own and source.vendored:
            untagged = re.sub(rf"\A{re.escape(tag)}\s*", "", message, flags=re.IGNORECASE)
            own.append(_Part(source, source.own, trailers.without_provenance(untagged)))
        elif not source.vendored:
            own.append(_Part(source, source.own, message))
    return upstream, own


def _write(session: Session, parent: ObjectId, parts: Sequence[_Part]) -> ObjectId:
    """Commit the parts, and return the tip. An unchanged commit keeps its id, and its results."""
    scratch, repo, waiting = session.scratch, session.fork.repo, list(parts)
    while waiting and _is_unchanged(waiting[0], parent):
        parent = waiting.pop(0).source.commit.id
    tree, commits = TreeBuilder(scratch, scratch.tree_of(parent), repo), []
    for part in waiting:
        edits = {path: new for path, _, new in part.changes}
        # Only in the plain layout can both sides edit one file.
        if any(tree.file(path) != old for path, old, _ in part.changes):
            merge = session.merger(parent).merge(part.source.patch, tree)
            if merge.conflicts:
                raise RefusedError(
                    f"{short(part.source.commit.id)} cannot be moved: it conflicts in "
                    f"{listing(c.path for c in merge.conflicts)}. Split the branch by hand."
                )
            edits = dict(merge.edits)
        tree.apply(edits)
        commits.append(NewCommit(part.source.commit.author, part.message, edits))
    return [parent, *session.whole.writer.write(parent, commits)][-1]


def _is_unchanged(part: _Part, parent: ObjectId) -> bool:
    commit = part.source.commit
    is_whole = len(part.changes) == len(part.source.patch.changes)
    return commit.parents == (parent,) and is_whole and part.message == commit.message


def _tip_for(session: Session, branch: str, start: ObjectId, tip: ObjectId) -> ObjectId:
    """Return the tip for a new branch. It keeps its old one if an earlier split made the same."""
    repo = session.fork.repo

    def content(end: ObjectId) -> list[tuple[ObjectId, str]]:
        return [(commit.tree, commit.message) for commit in repo.commits(f"{start}..{end}")]

    existing = repo.branch_tip(branch)
    if existing and content(existing) != content(tip):
        raise RefusedError(
            f"The branch {branch} exists, with other commits. Delete it, or name another with "
            "--upstream-branch or --fork-branch."
        )
    return existing or tip
