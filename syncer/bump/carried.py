"""The carried patches for people: what a bump would do with each, and the patches as mail files."""

import re
from dataclasses import dataclass
from pathlib import Path

from syncer.bump.base_selector import BaseSelector, LaterRevert
from syncer.bump.obsolete import Cause
from syncer.bump.rebase import (
    Kind,
    Next,
    PatchAction,
    RebasePlan,
    standing_patches,
    unexplained_commit,
)
from syncer.errors import UsageError
from syncer.fork import trailers
from syncer.fork.state import ForkState
from syncer.git.diffs import diff_text
from syncer.git.mail import mail_header
from syncer.git.objects import ObjectId, under


@dataclass(frozen=True)
class RevertedCommit:
    """A commit of the base that a carried patch undoes."""

    commit: ObjectId
    pr: int | None
    subject: str


@dataclass(frozen=True)
class PatchForecast:
    """One carried patch. Its paths are the fork's, with the prefix."""

    commit: ObjectId
    subject: str
    file: str | None
    """Its name below `fork.patches`, if the fork keeps it there."""
    kind: Kind
    next: Next
    cause: Cause | None
    reason: str
    picked_from: list[ObjectId]
    pr: int | None
    paths: list[str]
    conflicts: list[str]
    reverts: list[RevertedCommit]


@dataclass(frozen=True)
class Forecast:
    """The fork's patches, held against one new base."""

    base: ObjectId
    target: ObjectId
    moves: bool
    commits: int | None
    """None if an end of the range is not on the base's branch."""
    patches: list[PatchForecast]
    unexplained: PatchForecast | None
    returning: dict[ObjectId, str]
    """The subjects of the changes that the fork undid, and that the new base brings back."""
    later_reverts: list[LaterRevert]


def forecast(rebase: RebasePlan) -> Forecast:
    state, target = rebase.state, rebase.target.commit
    moves, selector = rebase.target is not state.base, BaseSelector(state)
    crossed = selector.commits_to(target) if moves else []
    later = selector.later_reverts(target) if moves else []
    undone = {c for action in rebase.actions if action.next != "drop" for c in action.reverts}
    return Forecast(
        base=state.base.commit,
        target=target,
        moves=moves,
        commits=None if crossed is None else len(crossed),
        patches=[_of_patch(state, action) for action in rebase.patches],
        unexplained=_of_patch(state, rebase.unexplained) if rebase.unexplained else None,
        returning={commit.id: commit.subject for commit in rebase.returning},
        later_reverts=[one for one in later if one.commit not in undone],
    )


def _of_patch(state: ForkState, action: PatchAction) -> PatchForecast:
    fork, commit = state.session.fork, action.commit
    numbers = trailers.pulls(commit.message, fork.config.upstream.repo)
    numbers += filter(None, map(state.chains.citations.pr, action.sources))
    return PatchForecast(
        commit=commit.id,
        subject=commit.subject,
        file=fork.layout.patch_file(commit.id),
        kind=action.kind,
        next=action.next,
        cause=action.cause,
        reason=action.reason,
        picked_from=list(action.sources) or state.provenance.trailer_sources(commit),
        pr=next(iter(numbers), None),
        paths=sorted(under(fork.prefix, path) for path in action.paths),
        conflicts=sorted(under(fork.prefix, path) for path in action.conflicts),
        reverts=[
            RevertedCommit(c, state.chains.citations.pr(c), state.session.upstream.graph[c].subject)
            for c in action.reverts
        ],
    )


def export_series(state: ForkState, directory: Path) -> list[Path]:
    unexplained = state.stack.unexplained
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise UsageError(f"{directory} is not an empty directory. Name a new one.")
    patches = [(one.commit, one.patch) for one in standing_patches(state) if one.patch.changes]
    if unexplained.changes:
        patches.insert(0, (unexplained_commit(state), unexplained))
    mails = {}
    for number, (commit, patch) in enumerate(patches, start=1):
        slug = re.sub(r"[^A-Za-z0-9]+", "-", commit.subject)[:52].strip("-")
        author = commit.author if commit.author.email else state.session.fork.repo.identity()
        name = f"{number:0{max(4, len(str(len(patches))))}}-{slug}.patch"
        header = mail_header(commit.id, author, commit.message)
        mails[name] = header + diff_text(state.session.scratch, patch, for_mail=True)
    directory.mkdir(parents=True, exist_ok=True)
    for name, mail in mails.items():
        (directory / name).write_bytes(mail)
    listed = [f"# These apply, in this order, to {state.base.commit}", *mails, ""]
    (directory / "series").write_text("\n".join(listed))
    return [directory / name for name in mails]
