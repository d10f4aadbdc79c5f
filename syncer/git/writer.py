"""Making commits in the user's repository, with no index and no ref."""

import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from syncer.git.command import Git
from syncer.git.objects import Author, Edits, ObjectId, blobs_of, under
from syncer.git.repository import Repository
from syncer.git.store import Store

_SCRATCH_REF = b"refs/syncer/never-written"
_NEEDS_ESCAPE = re.compile(rb'["\\\n]')
_UNDECODED_BYTE = re.compile("[\udc80-\udcff]")


@dataclass(frozen=True)
class NewCommit:
    author: Author
    message: str
    edits: Edits


class CommitWriter:
    """Every path that it writes lies under `prefix`."""

    def __init__(self, repo: Repository, store: Store, prefix: str) -> None:
        self._repo = repo
        self._store = store
        self._prefix = prefix

    def write(self, parent: ObjectId, commits: Sequence[NewCommit]) -> list[ObjectId]:
        """Make a line of commits on `parent`, signed if the user signs commits."""
        made = self.write_unsigned(parent, commits)
        sign = self._repo.is_set("commit.gpgsign")
        # fast-import neither signs nor mends text that is not UTF-8. commit-tree does both.
        texts = (commit.author.name + commit.message for commit in commits)
        if sign or any(map(_UNDECODED_BYTE.search, texts)):
            for index, commit in enumerate(commits):
                parent = made[index] = self._commit_tree(made[index], parent, commit, sign)
        return made

    def write_unsigned(self, parent: ObjectId, commits: Sequence[NewCommit]) -> list[ObjectId]:
        if not commits:
            return []
        blobs = blobs_of([entry for commit in commits for entry in commit.edits.values()])
        self._store.need(blobs, self._repo)
        self._repo.copy_in(blobs, self._store)
        git = Git(self._repo.root, self._repo.env, ["core.ignoreCase=false", "pack.compression=1"])
        # From a file, git gets the whole stream even if we are killed, and so leaves no debris.
        with tempfile.TemporaryFile() as stream:
            stream.writelines(self._stream(parent, commits))
            stream.seek(0)
            options = ("--quiet", "--done", "--date-format=raw-permissive")
            made = git.text("fast-import", *options, stdin=stream, shielded=True)
        return list(map(ObjectId, made.split()))

    def _stream(self, parent: ObjectId, commits: Sequence[NewCommit]) -> Iterator[bytes]:
        committer = _encode(self._repo.committer())
        yield b"reset %b\nfrom %b\n" % (_SCRATCH_REF, parent.encode())
        for mark, commit in enumerate(commits, start=1):
            who, message = commit.author, _encode(commit.message)
            author = _encode(f"{who.name} <{who.email}> {who.date}".lstrip())
            yield b"commit %b\nmark :%d\n" % (_SCRATCH_REF, mark)
            yield b"author %b\ncommitter %b\n" % (author, committer)
            yield b"data %d\n%b\n" % (len(message), message)
            for path, entry in sorted(commit.edits.items(), key=lambda edit: edit[1] is not None):
                verb = f"M {entry.mode} {entry.id}" if entry else "D"
                yield b'%b "%b"\n' % (verb.encode(), _escape(under(self._prefix, path)))
            yield b"\nget-mark :%d\n" % mark
        yield b"reset %b\n\ndone\n" % _SCRATCH_REF

    def _commit_tree(
        self, draft: ObjectId, parent: ObjectId, commit: NewCommit, sign: bool
    ) -> ObjectId:
        author = {
            "GIT_AUTHOR_NAME": commit.author.name,
            "GIT_AUTHOR_EMAIL": commit.author.email,
            "GIT_AUTHOR_DATE": f"@{commit.author.date}",
        }
        args = ("commit-tree", *(["-S"] if sign else []), "-p", parent, f"{draft}^{{tree}}")
        return ObjectId(self._repo.git.text(*args, stdin=_encode(commit.message), env=author))


def _encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _escape(path: str) -> bytes:
    return _NEEDS_ESCAPE.sub(lambda found: b"\\%03o" % found[0][0], os.fsencode(path))
