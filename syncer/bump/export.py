"""The carried patches as mail files, which `git am -k` applies to the base."""

import re
from datetime import datetime
from email.utils import format_datetime, quote
from pathlib import Path

from syncer.bump.rebase import unexplained_commit
from syncer.bump.series import standing_patches
from syncer.errors import UsageError
from syncer.fork.state import ForkState
from syncer.git.diffs import diff_text
from syncer.git.objects import Author, Commit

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
