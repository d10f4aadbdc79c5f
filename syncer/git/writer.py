"""Making commits in the user's repository, with no index and no ref, and their footers."""

import re
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from syncer.git.objects import TREE_MODE, Author, Edits, Entry, ObjectId, blobs_of, under
from syncer.git.pack import PackWriter
from syncer.git.repository import Repository
from syncer.git.scratch import ScratchRepository
from syncer.git.tree_builder import TreeBuilder

_SIGNOFF = "Signed-off-by: "
_FOOTER = re.compile(r"\n(?:\n(?:[\w-]+: .+|\(cherry picked from commit \w+\)))+\Z")


def with_trailers(message: str, trailers: Sequence[str]) -> str:
    """Add lines to a message's footer. As with `git cherry-pick -x`, its own stay trailers."""
    text = message.rstrip() or "(no message)"
    gap = [] if _FOOTER.search(text) else [""]
    return "\n".join([text, *gap, *trailers, ""])


def signed_off(message: str, user: Author) -> str:
    """Add the user's sign-off, unless it is the last one already, as on a replayed patch."""
    line, footer = f"{_SIGNOFF}{user.name} <{user.email}>", _FOOTER.search(message.rstrip())
    signoffs = [row for row in footer[0].splitlines() if row.startswith(_SIGNOFF)] if footer else []
    return message if signoffs[-1:] == [line] else with_trailers(message, [line])


def lines_to_compare(message: str) -> list[str]:
    """A message's lines, but for blank ones and sign-offs, which make it no other message."""
    return [line for line in message.split("\n") if line.strip() and not line.startswith(_SIGNOFF)]


_UNDECODED_BYTE = re.compile("[\udc80-\udcff]")


@dataclass(frozen=True)
class NewCommit:
    """A commit that is yet to be written."""

    author: Author
    message: str
    edits: Edits
    copy_of: ObjectId | None = None
    """The fork's patch that it applies again."""


class CommitWriter:
    """A `NewCommit`'s paths lie under `prefix`."""

    def __init__(
        self, repo: Repository, scratch: ScratchRepository, prefix: str, signoff: bool = False
    ) -> None:
        self._signoff = signoff
        self._repo = repo
        self._scratch = scratch
        self._prefix = prefix

    def write(self, parent: ObjectId, commits: Sequence[NewCommit]) -> list[ObjectId]:
        """Make a line of commits on `parent`, signed if the user signs commits."""
        if self._signoff:
            user = self._repo.identity()
            commits = [replace(c, message=signed_off(c.message, user)) for c in commits]
        made = self.write_unsigned(parent, commits)
        sign = self._repo.is_set("commit.gpgsign")
        # commit-tree signs, and fixes text that is not UTF-8 as a cherry-pick would.
        texts = (commit.author.name + commit.message for commit in commits)
        if sign or any(map(_UNDECODED_BYTE.search, texts)):
            for index, commit in enumerate(commits):
                parent = made[index] = self.commit(
                    made[index], [parent], commit.message, commit.author
                )
        return made

    def write_unsigned(self, parent: ObjectId, commits: Sequence[NewCommit]) -> list[ObjectId]:
        if not commits:
            return []
        blobs = blobs_of([entry for commit in commits for entry in commit.edits.values()])
        self._scratch.need(blobs, self._repo)
        with ThreadPoolExecutor(1) as aside, tempfile.TemporaryFile() as file:
            copying = aside.submit(self._repo.copy_in, blobs, self._scratch)
            pack = PackWriter(file)
            made = self._fill(pack, parent, commits)
            copying.result()
            self._repo.take_pack(file, len(pack))
        return made

    def _fill(
        self, pack: PackWriter, parent: ObjectId, commits: Sequence[NewCommit]
    ) -> list[ObjectId]:
        committer, made = self._repo.identity(), []
        builder = TreeBuilder(self._scratch, self._scratch.tree_of(parent), self._repo)
        for commit in commits:
            builder.apply({under(self._prefix, path): new for path, new in commit.edits.items()})
            text = (
                f"tree {builder.write(pack.add_tree)}\nparent {parent}\n"
                f"author {commit.author}\ncommitter {committer}\n\n"
            )
            parent = pack.add_commit(_encode(text + commit.message))
            made.append(parent)
        pack.finish()
        return made

    def commit(
        self,
        tree: ObjectId,
        parents: Sequence[ObjectId],
        message: str,
        author: Author,
        not_before: int = 0,
    ) -> ObjectId:
        """A commit of a tree, or of a commit's tree, that the repository has."""
        if self._signoff:
            message = signed_off(message, self._repo.identity())
        env = {
            "GIT_AUTHOR_NAME": author.name,
            "GIT_AUTHOR_EMAIL": author.email,
            "GIT_AUTHOR_DATE": f"@{author.date}",
        }
        if not_before and not_before > self._repo.identity().time:
            env["GIT_COMMITTER_DATE"] = f"@{not_before} +0000"
        options = ["-S"] if self._repo.is_set("commit.gpgsign") else []
        options += (word for parent in parents for word in ("-p", parent))
        args = ("commit-tree", *options, f"{tree}^{{tree}}")
        return ObjectId(self._repo.git.text(*args, stdin=_encode(message), env=env))

    def replace_vendored_tree(self, commit: ObjectId, vendored: TreeBuilder) -> ObjectId:
        """Give the repository the tree of `commit` with another at the prefix, and return it."""
        scratch, old = self._scratch, self._scratch.tree_of(commit)
        entry = Entry(TREE_MODE, vendored.write())
        new = TreeBuilder(scratch, old, self._repo).apply({self._prefix: entry}).write()
        added = scratch.added_objects(old, new)
        scratch.need(blobs_of(added), vendored.source)
        self._repo.copy_in({entry.id for entry in added}, scratch)
        return new


def _encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
