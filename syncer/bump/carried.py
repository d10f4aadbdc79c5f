"""The carried patches for people: what a bump would do with each, and the patches as mail files."""

import re
from dataclasses import dataclass
from datetime import datetime
from email.utils import format_datetime, quote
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
from syncer.git.objects import Author, Commit, ObjectId, under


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


# `git am` would take these for the start of the diff, or of another mail.
_ENDS_A_MESSAGE = re.compile(r"^(?=---|diff -|Index: |From |[-\s]*(?:>8|8<))", re.MULTILINE)
_LIKE_A_HEADER = re.compile(r"\A(?=(?:From|Subject|Date):|\[PATCH\])", re.IGNORECASE)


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
        author = commit.author if commit.author.date else state.session.fork.repo.identity()
        name = f"{number:0{max(4, len(str(len(patches))))}}-{slug}.patch"
        mails[name] = _mail(commit, author) + diff_text(state.session.scratch, patch, for_mail=True)
    directory.mkdir(parents=True, exist_ok=True)
    for name, mail in mails.items():
        (directory / name).write_bytes(mail)
    listed = [f"# These apply, in this order, to {state.base.commit}", *mails, ""]
    (directory / "series").write_text("\n".join(listed))
    return [directory / name for name in mails]


def _mail(commit: Commit, author: Author) -> bytes:
    zone = datetime.strptime(author.date[-5:], "%z").tzinfo
    body = re.split(r"\n\s*\n", commit.message.strip(), maxsplit=1)[1:]
    text = _LIKE_A_HEADER.sub(" ", _ENDS_A_MESSAGE.sub(" ", "".join(body)))
    rows = [
        f"From {commit.id} Mon Sep 17 00:00:00 2001",
        f'From: "{quote(author.name)}" <{author.email}>',
        f"Date: {format_datetime(datetime.fromtimestamp(author.time, zone))}",
        f"Subject: {commit.subject}",
        "Content-Type: text/plain; charset=UTF-8",
        "",
        text,
        "---",
        "",
    ]
    return "\n".join(rows).encode(errors="surrogateescape")
