"""Commits of the fork that only wait for an upstream change."""

from dataclasses import dataclass
from typing import Literal

from syncer.errors import UsageError
from syncer.fork import trailers
from syncer.fork.advice import advised_git
from syncer.fork.fork import Fork
from syncer.fork.patch_stack import identity
from syncer.fork.session import Session
from syncer.git.merge import Merge
from syncer.git.objects import Commit, ObjectId, short
from syncer.git.tree_builder import TreeBuilder
from syncer.git.writer import NewCommit
from syncer.track.lists import listed_ref
from syncer.upstream.refs import PullRef


@dataclass(frozen=True)
class Workaround:
    """The state of a commit that only waits for an upstream change."""

    commit: str
    subject: str
    state: Literal["waiting", "ready", "undone", "unknown"]
    """`ready` once the fork has every change that it waits for."""
    conflicts: tuple[str, ...] = ()
    """Where undoing it would conflict."""
    command: str = ""
    """What undoes it by hand."""
    revert_arguments: tuple[str, ...] = ()
    """What that command gives to `git revert`."""


def workaround_id(fork: Fork, revision: str) -> ObjectId:
    """A whole SHA stays right when branches move."""
    if found := _find(fork, revision):
        return found.id
    raise UsageError(f"--workaround takes a commit of the fork, and '{revision}' is none.")


def workaround_state(session: Session, tip: ObjectId, sha: str, is_due: bool) -> Workaround:
    commit = _find(session.fork, sha)
    if commit is None:
        return Workaround(sha, "", "unknown")
    (copy, undo), repo = _undo(session, tip, commit), session.fork.repo
    said = ("--max-count=1", f"--grep=^This reverts commit {commit.id[:7]}", f"{commit.id}..{tip}")
    # After a revert that was resolved by hand, undoing it again conflicts.
    if (undo.conflicts or not undo.edits) and repo.commit_ids(*said):
        return Workaround(commit.id, commit.subject, "undone")
    if undo.changes_nothing:
        was_there = repo.is_ancestor(commit.id, tip)
        return Workaround(commit.id, commit.subject, "undone" if was_there else "unknown")
    conflicts = tuple(conflict.path for conflict in undo.conflicts)
    mainline = ["-m", "1"] if copy.parents[1:] else []
    arguments = (*mainline, short(copy.id))
    command = advised_git(session.fork, "revert", *arguments)
    return Workaround(
        commit.id, commit.subject, "ready" if is_due else "waiting", conflicts, command, arguments
    )


def write_undo(session: Session, tip: ObjectId, sha: str) -> ObjectId:
    """One commit, or two if the workaround edits both the copy and the fork's own files."""
    fork, commit = session.fork, _find(session.fork, sha)
    assert commit, "only a workaround that is ready is undone"
    edits, tag = _undo(session, tip, commit)[1].edits, fork.config.fork.subject_prefix
    vendored = {p: e for p, e in edits.items() if fork.prefix and p.startswith(f"{fork.prefix}/")}
    own = {path: entry for path, entry in edits.items() if path not in vendored}
    subject = f'Revert "{commit.subject}"'
    refs = (e.ref for e in fork.config.track if commit.id.startswith(e.workaround or " "))
    waited = ", ".join(_full_name(fork, ref) for ref in refs)
    body = (
        f"\n\nThis reverts commit {commit.id}.\n\nIt waited for {waited}, which the fork now has.\n"
    )
    tagged = subject if trailers.has_tag(subject, tag) else f"{tag} {subject}"
    parts = ((tagged, vendored), (subject, own))
    commits = [NewCommit(fork.repo.identity(), head + body, part) for head, part in parts if part]
    return [tip, *session.whole_writer.write(tip, commits)][-1]


def _full_name(fork: Fork, text: str) -> str:
    ref, repo = listed_ref(fork, "track", text), fork.config.upstream.repo
    return f"{repo}#{ref}" if isinstance(ref, PullRef) else f"{repo}@{ref}"


def _undo(session: Session, tip: ObjectId, commit: Commit) -> tuple[Commit, Merge]:
    """The commit to revert, which a bump may have refreshed, and the result of reverting it."""
    scratch, repo, prefix = session.scratch, session.fork.repo, session.fork.prefix
    undo = scratch.diff(commit.tree, scratch.tree_of(commit.parents[0]), repo)
    merge = session.whole_merger(tip).merge(undo, TreeBuilder(scratch, scratch.tree_of(tip), repo))
    if merge.conflicts and all(path.startswith(prefix) for path in undo.paths):
        tag = session.fork.config.fork.subject_prefix
        search = ("--fixed-strings", f"--author={commit.author.email}", f"{commit.id}..{tip}")
        for copy in repo.commits(*search):
            if identity(copy, tag) == identity(commit, tag):
                return _undo(session, tip, copy)
    return commit, merge


def _find(fork: Fork, revision: str) -> Commit | None:
    repo = fork.repo

    def with_its_parent() -> Commit | None:
        found = repo.resolve(revision)
        return (
            next((c for c in repo.commits("--no-walk", found) if c.parents), None)
            if found
            else None
        )

    return repo.searching_deeper(with_its_parent)
