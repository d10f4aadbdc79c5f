"""The lines in the fork's commit messages that say where content came from."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from syncer.git.objects import ObjectId
from syncer.markup import escape_controls

PR = "Upstream-PR"
HEAD = "Upstream-Head"
DIFFERS = "Upstream-Differs"
CURES = "Upstream-Cures"
NEEDED_BY = "Upstream-Needed-By"
FOLLOWS = "Upstream-Follows"
BACKPORTED_FROM = "Backported-From"
ADAPTED_FROM = "Adapted-From"
RESOLVED_BY = "Conflict-Resolved-By"
REVERT = "Upstream-Revert"
BASE = "Upstream-Base"
PREVIOUS_BASE = "Upstream-Previous-Base"

WHITE_SPACE = "white space"
"""The one rule for conflicts that is no guess."""
_CONFIRMED = ", confirmed by a person"

_PICKED_FROM = re.compile(r"^[ \t]*\(cherry picked from commit ([0-9a-f]{40})\)", re.MULTILINE)
_HEAD = re.compile(rf"^\s*{HEAD}: ([0-9a-f]{{40}})", re.MULTILINE)
_REVERT = re.compile(rf"^\s*{REVERT}: ([0-9a-f]{{40}})", re.MULTILINE)
_PURPOSE = re.compile(rf"^({NEEDED_BY}|{FOLLOWS}): ([0-9a-f]{{40}})(?: for (.+))?", re.MULTILINE)
_SUBTREE = re.compile(
    r"^git-subtree-dir: *(?:\./)?(.+?)/*\s*\n"
    r"(?:git-subtree-mainline:.*\n)?"
    r"git-subtree-split: *([0-9a-f]{7,40})\b",
    re.MULTILINE,
)


@dataclass(frozen=True)
class Purpose:
    """Why a commit is picked that nobody asked for."""

    role: Literal["prerequisite", "follow-up"]
    commit: ObjectId
    """The upstream commit that needs it, or that it follows up."""
    name: str = ""
    """The name or file that it supplies, if a build needed it."""

    @property
    def trailer(self) -> str:
        key = NEEDED_BY if self.role == "prerequisite" else FOLLOWS
        return f"{key}: {self.commit}" + (f" for {self.name}" if self.name else "")


def purpose(message: str) -> Purpose | None:
    """What a pick's own trailers say that it was taken for."""
    if not (found := _PURPOSE.search(message.rpartition("(cherry picked from commit")[2])):
        return None
    role: Literal["prerequisite", "follow-up"]
    role = "prerequisite" if found[1] == NEEDED_BY else "follow-up"
    return Purpose(role, ObjectId(found[2]), found[3] or "")


def cure_name(validator: str, arch: str | None, case: str) -> str:
    """A case as a pick's trailer names it, in one line."""
    name = validator + (f" on {arch}" if arch else "") + ("" if case == validator else f": {case}")
    return escape_controls(" ".join(name.split()))


def cures(message: str) -> list[str]:
    """The cases that a pick's own trailers say that it cures."""
    _, is_pick, footer = message.rpartition("(cherry picked from commit")
    return re.findall(rf"^{CURES}: (.+)", footer, re.MULTILINE) if is_pick else []


def picked_from_line(commit: ObjectId) -> str:
    return f"(cherry picked from commit {commit})"


def picked_from(message: str) -> list[ObjectId]:
    """The upstream commits that a message names. A squashed PR of picks names several."""
    return list(map(ObjectId, _PICKED_FROM.findall(message))) if "(cherry" in message else []


def own_picked_from(message: str, message_of: Callable[[ObjectId], str]) -> list[ObjectId]:
    """The commits that a message says it picks, without lines copied from their messages."""
    named = list(dict.fromkeys(picked_from(message)))
    # `git cherry-pick -x` puts its line after those that the message has.
    inherited = {commit for later in named[1:] for commit in picked_from(message_of(later))}
    return [commit for commit in named if commit not in inherited]


def backported_from(message: str) -> list[ObjectId]:
    """The fork's own commits that a commit is a copy of, the first original first."""
    found = re.findall(rf"^[ \t]*{BACKPORTED_FROM}: ([0-9a-f]{{40}})", message, re.MULTILINE)
    return list(map(ObjectId, found))


def reverted(message: str) -> list[ObjectId]:
    """The upstream commits that a commit of `syncer revert`, or a squash of some, undoes."""
    return list(map(ObjectId, _REVERT.findall(message))) if REVERT in message else []


def reverted_by_git(message: str) -> list[ObjectId]:
    """The commits that a message names in the words of `git revert`."""
    return list(map(ObjectId, re.findall(r"This reverts commit ([0-9a-f]{40})", message)))


def differences(message: str) -> list[str]:
    """How a pick says that it differs from upstream's commit."""
    return re.findall(rf"^{DIFFERS}: (.+)", message, re.MULTILINE)


def declared(message: str, verb: str) -> list[str]:
    """The paths of which a commit says that they were `regenerated`, `resolved` and so on."""
    return [t.removeprefix(f"{verb} ") for t in differences(message) if t.startswith(f"{verb} ")]


def by_rule(rule: str) -> str:
    """The value of RESOLVED_BY for one of the rules for conflicts."""
    return f"rule ({rule})"


def by_resolver(program: str) -> str:
    """The value of RESOLVED_BY for the user's resolver."""
    return f"resolver ({program})"


def confirmed(resolver: str) -> str:
    """The value of RESOLVED_BY for a proposal that a person saw at a pause, and took."""
    return resolver + _CONFIRMED


def is_guess(resolver: str) -> bool:
    """Whether a value of RESOLVED_BY stands for a machine's guess that no person has confirmed."""
    return resolver != by_rule(WHITE_SPACE) and not resolver.endswith(_CONFIRMED)


def resolved_by(message: str) -> list[str]:
    """The rules and resolvers that a commit says settled its conflicts."""
    return re.findall(rf"^{RESOLVED_BY}: (.+)", message, re.MULTILINE)


def holds_a_guess(message: str) -> bool:
    """Whether a commit says that a machine guessed at its conflicts, with no person to confirm."""
    return any(map(is_guess, resolved_by(message)))


def is_settled_by_syncer(message: str) -> bool:
    """Whether a commit says that its conflicts were settled without a pause."""
    return any(
        line.startswith(ADAPTED_FROM) or not line.endswith(_CONFIRMED) for line in credits(message)
    )


def credits(message: str) -> list[str]:
    """A commit's trailers that say whose resolution it holds, as whole lines."""
    return re.findall(rf"^(?:{ADAPTED_FROM}|{RESOLVED_BY}): .+", message, re.MULTILINE)


def pulls(message: str, repo: str) -> list[int]:
    """The PRs of a repository that a pick says it comes from."""
    trailer = rf"\n\s*{PR}: {re.escape(repo)}#(\d{{1,9}})(?!\d)"
    found = re.findall(trailer, f"\n{message}", re.IGNORECASE)
    return list(dict.fromkeys(map(int, found)))


def head(message: str) -> ObjectId | None:
    """The head of the unmerged PR that a pick was made from."""
    found = _HEAD.findall(message) if HEAD in message else []
    return ObjectId(found[-1]) if found else None


def bumped_to(message: str) -> ObjectId | None:
    """The base that a commit of `syncer bump` says it moves to."""
    return next(reversed(commits_under(BASE, message)), None)


def bumped_from(message: str) -> ObjectId | None:
    """The base that a commit of `syncer bump` says it leaves."""
    return next(reversed(commits_under(PREVIOUS_BASE, message)), None)


def commits_under(key: str, message: str) -> list[ObjectId]:
    """The commits that a message names in the trailers with one key."""
    # A pattern that starts with plain text is found many times quicker than one with `^`.
    return list(map(ObjectId, re.findall(rf"\n{key}: ([0-9a-f]{{40}})", f"\n{message}")))


def has_tag(subject: str, tag: str) -> bool:
    """Whether a subject opens with a tag, perhaps after other tags or git's own words."""
    before = r'(?:(?:Revert|Reapply) "|(?:fixup|squash|amend)! |\[[^\]]*\]\s*)*'
    return bool(re.match(before + re.escape(tag), subject, re.IGNORECASE))


def subtree_splits(message: str) -> dict[str, ObjectId]:
    """The upstream commit that git-subtree synced each prefix to. By hand, it may be short."""
    return {prefix: ObjectId(commit) for prefix, commit in _SUBTREE.findall(message)}


def without_provenance(message: str) -> str:
    """The message without the lines that make it a pick or a local revert."""
    keys = (PR, HEAD, DIFFERS, CURES, NEEDED_BY, FOLLOWS, REVERT, ADAPTED_FROM, RESOLVED_BY)
    lines = rf"^(?:\(cherry picked from commit \w+\)|(?:{'|'.join(keys)}): .*)\n?"
    return re.sub(lines, "", message, flags=re.MULTILINE).rstrip() + "\n"
