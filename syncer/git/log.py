"""Reading commits. `rev-list` is plumbing, so no `log.*` setting changes what it prints."""

from collections.abc import Iterable
from typing import Any

from syncer.git.command import Git, lines
from syncer.git.objects import Author, Commit, ObjectId, Summary


def read_commits(git: Git, *args: str, revisions: Iterable[str] = ()) -> list[Commit]:
    return parse_commits(list_commits(git, *args, revisions=revisions))


def list_commits(git: Git, *args: str, revisions: Iterable[str] = ()) -> bytes:
    return _list(git, ("%H", "%T", "%P", "%an", "%ae", "%ad", "%ct", "%s", "%B"), args, revisions)


def parse_commits(output: bytes) -> list[Commit]:
    return [
        Commit(
            ObjectId(commit),
            ObjectId(tree),
            tuple(map(ObjectId, parents.split())),
            Author(name, email, date),
            int(committed),
            subject,
            # GitHub's editor ends lines in CRLF, which `git cherry-pick -x` does not keep either.
            message.replace("\r\n", "\n"),
        )
        for commit, tree, parents, name, email, date, committed, subject, message in _records(
            output
        )
    ]


def list_summaries(git: Git, *args: str) -> bytes:
    return _list(git, ("%H", "%P", "%ct", "%ce", "%s"), args, ())


def parse_summaries(output: bytes) -> list[Summary]:
    # A year of LLVM passes through here at every start, so the ids are not wrapped one by one.
    records: Iterable[list[Any]] = _records(output)
    return [
        Summary(commit, parents.split(), int(date), email, subject)
        for commit, parents, date, email, subject in records
    ]


def _list(
    git: Git, layout: tuple[str, ...], args: tuple[str, ...], revisions: Iterable[str]
) -> bytes:
    return git.run(
        *("rev-list", "--stdin", "--no-commit-header", "--date=raw"),
        f"--format={'%x00'.join(layout)}%x00%x00%x01",
        *args,
        stdin=lines(revisions),
    )


def _records(output: bytes) -> Iterable[list[str]]:
    records = output.decode(errors="surrogateescape").split("\0\0\x01\n")
    return (record.split("\0") for record in records[:-1])
