"""A repository's tags and branches, and which of its release branches hold a commit."""

import json
from collections.abc import Sequence
from difflib import get_close_matches
from fnmatch import fnmatchcase
from functools import cache, cached_property
from typing import NamedTuple

from syncer.errors import UsageError
from syncer.files import digest
from syncer.git.command import FetchError
from syncer.git.mirror import Mirror
from syncer.git.objects import Commit, ObjectId, Summary
from syncer.upstream.history import DAY, History

_TAGS, _BRANCHES = "refs/tags/", "refs/heads/"


class Named(NamedTuple):
    """What a name stands for."""

    commit: ObjectId
    branch: str | None
    """None for a tag."""


class Names:
    """A repository's tags and branches, which are listed when one is first looked up."""

    def __init__(self, mirror: Mirror) -> None:
        self._mirror = mirror

    @cached_property
    def _refs(self) -> dict[str, ObjectId]:
        return self._mirror.remote_refs()

    def find(self, name: str) -> Named | None:
        """A tag or a branch. As in git, the tag wins unless the name starts `refs/heads/`."""
        for ref in (name, f"refs/{name}", _TAGS + name, _BRANCHES + name):
            if commit := self._refs.get(ref + "^{}") or self._refs.get(ref):
                is_branch = ref.startswith(_BRANCHES)
                return Named(commit, ref.removeprefix(_BRANCHES) if is_branch else None)
        return None

    def require(self, name: str) -> Named:
        """Find a tag or a branch, or raise an error that offers the nearest name."""
        if found := self.find(name):
            return found
        known = [ref.split("/", 2)[-1] for ref in self._refs if not ref.endswith("^{}")]
        advice = "Write a PR's number or URL, a commit's SHA or URL, a tag, a branch, or A..B."
        if nearest := get_close_matches(name, known, n=1, cutoff=0.8):
            advice = f"Did you mean {nearest[0]}?"
        raise UsageError(
            f"'{name}' is not a REF: {self._mirror.name} has no such tag or branch. {advice}"
        )

    def tagged(self, abbreviation: str) -> ObjectId | None:
        """The commit of the one annotated tag whose own id starts like this."""
        found = {
            commit
            for ref, tag in self._refs.items()
            if tag.startswith(abbreviation) and (commit := self._refs.get(ref + "^{}"))
        }
        return found.pop() if len(found) == 1 else None

    def branches(self, globs: Sequence[str]) -> dict[str, ObjectId]:
        """The tips of the branches that match."""
        return {
            ref.removeprefix(_BRANCHES): tip
            for ref, tip in self._refs.items()
            if any(fnmatchcase(ref, _BRANCHES + glob) for glob in globs)
        }


class Releases:
    """A repository's release branches. Only one that holds a base is fetched with its trees."""

    def __init__(self, mirror: Mirror, globs: Sequence[str]) -> None:
        self.mirror, self.globs = mirror, globs
        self.names = Names(mirror)
        self.history = cache(lambda branch: History(mirror, f"refs/heads/{branch}"))
        self._outline = cache(lambda branch: History(self._commits, f"refs/heads/{branch}"))

    def __contains__(self, branch: str) -> bool:
        return any(fnmatchcase(branch, glob) for glob in self.globs)

    def holding(self, commit: Commit | Summary, may_ask: bool = True) -> list[History]:
        """The branches that hold a commit, each fetched as far back as that.

        Offline, the branches are as last seen, and what the cache cannot tell counts as none.
        """
        try:
            if not (may_ask and self._tips):
                return []
            question = f"releases {digest([self._tips, commit.id])}"
            names = self.mirror.cache.recall(
                question, lambda: json.dumps(self._search(commit)).encode()
            )
        except FetchError:
            if self.mirror.can_fetch:
                raise
            return []
        return [branch for branch in map(self.history, json.loads(names)) if branch.holds(commit)]

    def moved_since(self, time: int) -> list[str]:
        """The branches that have gained a commit since a time."""
        if not self._tips:
            return []
        self._commits.fetch_commits(self._tips.values())
        tips = self._commits.commits("--no-walk", *self._tips.values())
        recent = {tip.id for tip in tips if tip.committed >= time - DAY}
        return [name for name, tip in self._tips.items() if tip in recent]

    def _search(self, commit: Commit | Summary) -> list[str]:
        names = self.moved_since(commit.committed)
        return [name for name in names if self._outline(name).holds(commit)]

    @cached_property
    def _tips(self) -> dict[str, ObjectId]:
        return self.names.branches(self.globs)

    @cached_property
    def _commits(self) -> Mirror:
        return self.mirror.without_trees()
