"""A repository's release branches, and which of them hold a commit."""

import json
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import cache, cached_property

from syncer.git.mirror import Mirror
from syncer.git.objects import Commit, ObjectId, Summary
from syncer.memo import Memo
from syncer.upstream.history import DAY, History
from syncer.upstream.names import Names


class Releases:
    """Only a branch that holds a base is fetched with its trees. LLVM has some forty."""

    def __init__(self, mirror: Mirror, globs: Sequence[str], memo: Memo) -> None:
        self.mirror, self.globs, self._memo = mirror, globs, memo
        self.names = Names(mirror)
        self.history = cache(lambda branch: History(mirror, f"refs/heads/{branch}"))
        self._outline = cache(lambda branch: History(self._commits, f"refs/heads/{branch}"))

    def __contains__(self, branch: str) -> bool:
        return any(fnmatchcase(branch, glob) for glob in self.globs)

    def holding(self, commit: Commit | Summary, may_ask: bool = True) -> list[History]:
        """The branches that hold a commit, each fetched as far back as that.

        The answer is kept, so the repository is asked once about each commit.
        """
        question = f"releases {self.mirror.name} {list(self.globs)} {commit.id}"
        known = self._memo.get(question)
        names = json.loads(known or "[]")
        if may_ask and self.mirror.can_fetch and (known is None or self._is_stale(names)):
            names = self._search(commit)
            self._memo.put(question, json.dumps(names).encode())
        elif self._is_stale(names):
            names = [name for name in names if name in self._tips]
        return [history for history in map(self.history, names) if history.holds(commit)]

    def _is_stale(self, names: Sequence[str]) -> bool:
        """Whether a branch of an earlier answer has been deleted."""
        return self.mirror.can_fetch and any(name not in self._tips for name in names)

    def _search(self, commit: Commit | Summary) -> list[str]:
        if not self._tips:
            return []
        self._commits.fetch_commits(self._tips.values())
        tips = self._commits.commits("--no-walk", *self._tips.values())
        recent = {tip.id for tip in tips if tip.committed >= commit.committed - DAY}
        names = [name for name, tip in self._tips.items() if tip in recent]
        return [name for name in names if self._outline(name).holds(commit)]

    @cached_property
    def _tips(self) -> dict[str, ObjectId]:
        return self.names.branches(self.globs)

    @cached_property
    def _commits(self) -> Mirror:
        return self.mirror.without_trees()
