"""Reading commits. `rev-list` is plumbing, so no `log.*` setting changes what it prints."""

from collections.abc import Iterable
from typing import cast

from syncer.git.command import Git, lines
from syncer.git.objects import Author, Commit, ObjectId, Summary


def read_commits(git: Git, *args: str, revisions: Iterable[str] = ()) -> list[Commit]:
    layout = ("%H", "%T", "%P", "%an", "%ae", "%ad", "%ct", "%s", "%B")
    return [
        Commit(
            ObjectId(commit),
            ObjectId(tree),
            tuple(map(ObjectId, parents.split())),
            Author(name, email, date),
            int(committed),
            subject,
            message,
        )
        for commit, tree, parents, name, email, date, committed, subject, message in _records(
            git, layout, args, revisions
        )
    ]


def read_summaries(git: Git, *args: str) -> list[Summary]:
    layout = ("%H", "%P", "%ct", "%ce", "%s")
    return [
        Summary(ObjectId(commit), cast(list[ObjectId], parents.split()), int(date), email, subject)
        for commit, parents, date, email, subject in _records(git, layout, args, ())
    ]


def _records(
    git: Git, layout: tuple[str, ...], args: tuple[str, ...], revisions: Iterable[str]
) -> Iterable[list[str]]:
    output = git.run(
        *("rev-list", "--stdin", "--no-commit-header", "--date=raw"),
        f"--format={'%x00'.join(layout)}%x00%x00%x01",
        *args,
        stdin=lines(revisions),
    )
    records = output.decode(errors="surrogateescape").split("\0\0\x01\n")
    return (record.split("\0") for record in records[:-1])
