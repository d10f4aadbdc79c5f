"""The commit message of each kind of step."""

import re
from collections.abc import Sequence

from syncer.config.tables import Config
from syncer.fork import trailers
from syncer.git.objects import Commit, short
from syncer.phrases import count
from syncer.sequencer.steps import Pick, Revert

_LISTED_PATHS = 20
_LISTED_COMMITS = 200

_ISSUE = r"(?:[\w.-]+/[\w.-]+)?#\d|GH-\d|https?://\S+/(?:issues|pull)/\d"
_CLOSING = re.compile(
    rf"\b((?:close[sd]?|fix(?:e[sd])?|resolve[sd]?)(?::\s*|\s+))(?={_ISSUE})", re.IGNORECASE
)
_ENDS_IN_TRAILERS = re.compile(r"\n(?:\n[\w-]+: .+)+\Z")
# In code, `#1` is an attribute group or an immediate, so code is matched first and left alone.
_CODE_OR_NUMBER = re.compile(
    r"^ *```.*?^ *```|`[^`\n]+`|(?:(?<![\w/&#])#|\bGH-)(?P<number>[1-9]\d*)\b",
    re.MULTILINE | re.DOTALL,
)


def pick_message(
    upstream_message: str, pick: Pick, config: Config, differences: Sequence[str]
) -> str:
    """Upstream's message with the fork's tag and our trailers. It closes no issue."""
    repo, prefix = config.upstream.repo, config.fork.subject_prefix
    text = _CLOSING.sub(r"\1upstream ", upstream_message.lstrip("\r\n").rstrip())
    text = _CODE_OR_NUMBER.sub(lambda m: f"{repo}#{m['number']}" if m["number"] else m[0], text)
    if not text.lower().startswith(prefix.lower()):
        text = f"{prefix} {text}".rstrip()
    footer = [trailers.picked_from_line(pick.commit)]
    if pick.pr:
        footer.append(f"{trailers.PR}: {repo}#{pick.pr}")
    if pick.head:
        footer.append(f"{trailers.HEAD}: {pick.head}")
    if pick.purpose:
        footer.append(pick.purpose.trailer)
    footer += [f"{trailers.DIFFERS}: {difference}" for difference in differences]
    # As with `git cherry-pick -x`, upstream's own trailers stay trailers.
    gap = [] if _ENDS_IN_TRAILERS.search(text) else [""]
    return "\n".join([text or "(no message)", *gap, *footer, ""])


def replay_message(message: str, differences: Sequence[str]) -> str:
    """A carried patch's own message, with how a bump made it differ from upstream.

    A local patch says only which tests were regenerated.
    """
    new = [text for text in differences if text not in trailers.differences(message)]
    is_pick = bool(trailers.picked_from(message))
    new = [text for text in new if is_pick or text.startswith("regenerated ")]
    if not new:
        return message
    gap = [] if is_pick or _ENDS_IN_TRAILERS.search(message.rstrip()) else [""]
    return "\n".join([message.rstrip(), *gap, *(f"{trailers.DIFFERS}: {text}" for text in new), ""])


def revert_message(pick: str, revert: Revert, config: Config) -> str:
    """The message that reverts the pick of an earlier head of a PR."""
    prefix = config.fork.subject_prefix
    subject = pick.partition("\n")[0].removeprefix(prefix).strip()
    return (
        f'{prefix} Revert "{subject}"\n\nThis reverts commit {revert.undoes}.\n\n'.lstrip()
        + f"It was picked from an earlier head of {config.upstream.repo}#{revert.pr}.\n"
    )


def listed(heading: str, commits: Sequence[Commit]) -> list[str]:
    """A paragraph that lists commits, or none if there are none."""
    rows = [f"- {short(commit.id)} {commit.subject}" for commit in commits[:_LISTED_COMMITS]]
    if others := len(commits) - len(rows):
        rows.append(f"- {count(others, 'other')}")
    return ["\n".join([heading, *rows])] if rows else []


def describe(verb: str, paths: Sequence[str]) -> list[str]:
    """Values for the trailer that says how a pick differs from upstream's commit."""
    shown = [path if path.isprintable() else ascii(path) for path in paths[:_LISTED_PATHS]]
    if len(paths) > len(shown):
        shown.append(f"{len(paths) - len(shown)} more files")
    return [f"{verb} {path}" for path in shown]
