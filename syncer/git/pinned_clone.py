"""A clone of the LLVM fork that a pin points into. syncer makes that fork's commits here.

It lies in the pinning repository's git directory and never in the cache, because until a push it
holds the only copy of them. It is shallow, but has every file, so a build can fetch from it.
"""

import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

from syncer.errors import ExternalError
from syncer.files import exclusive
from syncer.git.branches import Remote
from syncer.git.command import FetchError, Git, lines, remove_stale_locks, with_settings
from syncer.git.objects import Commit, ObjectId, short
from syncer.git.repository import Repository

log = logging.getLogger(__name__)

MADE = "refs/made/"
"""Holds a ref for each commit that was made here."""

_PLACE = Path("syncer/pinned")
_REMOTE = "llvm-fork"
_FETCHED = "refs/fetched/"
_SPARE = "refs/spare/"
_KEPT_SECONDS = 30 * 86_400
_INHERITED = (
    *("user.", "author.", "committer.", "commit.gpgsign", "gpg.", "rerere."),
    *("url.", "credential.", "http.", "core.sshcommand", "core.askpass"),
)
_FIRST_DEEPENING = 1024


class PinnedClone(Repository):
    """Commits, signs and authenticates as the pinning repository would."""

    def __init__(self, pinning: Repository, push_url: str) -> None:
        path = pinning.common_dir / _PLACE
        self._mutex = path.with_suffix(".mutex")
        if not self.exists_in(pinning):
            path.mkdir(parents=True, exist_ok=True)
            options = ("--quiet", "--template=", "--object-format=sha1")
            with exclusive(self._mutex, "the LLVM fork's clone"):
                Git(path).run("init", *options, shielded=True)
        super().__init__(path, pinning.offline)
        own = {
            f"remote.{_REMOTE}.url": push_url,
            "protocol.version": "2",
            # Otherwise a push that shares no branch tip with the remote sends all of LLVM's files.
            "push.negotiate": "true",
            "gc.autoDetach": "false",
            "maintenance.autoDetach": "false",
        }
        local = pinning.git.settings("--local", "--includes")
        inherited = [(key, value) for key, value in local if key.startswith(_INHERITED)]
        self.env = with_settings(pinning.env, first=[*inherited, *own.items()])
        self.git = Git(self.root, self.env)
        vars(self).pop("settings", None)
        self._refs: set[str] = set()

    @staticmethod
    def exists_in(pinning: Repository) -> bool:
        return (pinning.common_dir / _PLACE / ".git/objects").is_dir()

    def has(self, commit: ObjectId) -> bool:
        """Whether a commit is here with all of its files."""
        return self._has_ref(MADE + commit, _FETCHED + commit)

    def has_made(self, commit: ObjectId) -> bool:
        """Whether a commit was made here, so that no other repository need have it."""
        return self.has(commit) and MADE + commit in self._refs

    def made_up_to(self, commit: ObjectId) -> list[Commit]:
        """The line of commits that were made here and that ends in `commit`, newest first."""
        if not self.has_made(commit):
            return []
        line = self.commits("--first-parent", f"--max-count={len(self._refs)}", commit)
        return list(takewhile(lambda one: MADE + one.id in self._refs, line))

    def keep_made(self, commits: Sequence[ObjectId], is_spare: bool) -> None:
        """Keep commits that were made here. A spare one is a draft, or is in the LLVM fork too."""
        updates = [f"update {MADE}{commit} {commit}" for commit in commits]
        updates += (
            f"update {_SPARE}{c} {c}" if is_spare else f"delete {_SPARE}{c}" for c in commits
        )
        self.git.run("update-ref", "--stdin", stdin=lines(updates), shielded=True)

    def prune(self) -> None:
        """Forget old spare commits, and the fetched ones that no other commit here builds on.

        A commit that was never pushed stays, since this is its only copy. git's own garbage
        collection, which follows a fetch, then frees the space.
        """

        def old(namespace: str, *filters: str) -> list[str]:
            layout = "--format=%(committerdate:unix) %(objectname)"
            listed = self.git.text("for-each-ref", layout, *filters, namespace)
            rows = map(str.split, listed.splitlines())
            return [commit for date, commit in rows if int(date) < time.time() - _KEPT_SECONDS]

        if spare := old(_SPARE):
            made = self.git.ids("for-each-ref", "--format=%(objectname)", MADE)
            unused = old(_FETCHED, *(f"--no-merged={c}" for c in made if c not in spare))
            updates = [f"delete {place}{commit}" for commit in spare for place in (MADE, _SPARE)]
            updates += (f"delete {_FETCHED}{commit}" for commit in unused)
            self.git.run("update-ref", "--stdin", stdin=lines(updates), shielded=True)
            self._refs.clear()

    def take(self, commit: ObjectId, url: str) -> None:
        """Fetch a commit's files, without its history."""
        if not self.has(commit):
            log.info("Fetching the files of %s, to commit on it", short(commit))
            self._fetch_into_ref(commit, url, "--depth=1")

    def push(self, commit: ObjectId, branch: str, origin: str, shared_at: int) -> None:
        """Make a branch in the LLVM fork, with as much history from `origin` as that lacks.

        `shared_at` is the time of a commit that the LLVM fork is likely to have.
        """
        made = self.made_up_to(commit)
        root = made[-1].parents[0] if made else commit
        # The server refuses a date that selects no commit.
        with suppress(FetchError):
            self._fetch_into_ref(root, origin, f"--shallow-since=@{shared_at} +0000")
        step = _FIRST_DEEPENING
        while True:
            try:
                Remote(self, _REMOTE).push(commit, branch, None)
                return self.keep_made([one.id for one in made], is_spare=True)
            except ExternalError as error:
                cut = self.boundary()
                if "shallow update not allowed" not in str(error):
                    raise
                log.info("The LLVM fork lacks older history: fetching %d more commits", step)
                self._fetch_into_ref(root, origin, f"--deepen={step}")
                if cut == self.boundary():
                    raise
            step *= 4

    def tip_at(self, url: str, branch: str) -> ObjectId | None:
        """Where another repository has a branch now."""
        found = self.git.text("ls-remote", "--", url, f"refs/heads/{branch}").split()
        return ObjectId(found[0]) if found else None

    def _has_ref(self, *names: str) -> bool:
        if self._refs.isdisjoint(names):
            self._refs = set(self.git.text("for-each-ref", "--format=%(refname)").split())
        return not self._refs.isdisjoint(names)

    def _fetch_into_ref(self, commit: ObjectId, url: str, depth: str) -> None:
        with exclusive(self._mutex, "the LLVM fork's clone"):
            # Only a fetch takes these locks, so any that is here now is a killed run's.
            remove_stale_locks(self.common_dir, "shallow.lock", f"{_FETCHED}*.lock")
            problem = f"Could not fetch {short(commit)} from {url}."
            self.git.fetch(url, [f"+{commit}:{_FETCHED}{commit}"], depth, problem=problem)
