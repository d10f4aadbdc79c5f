"""The commit message of each kind of step."""

import re
from collections.abc import Sequence

from syncer.config.tables import Config
from syncer.fork import trailers
from syncer.fork.fork import Fork
from syncer.git.objects import Commit, short
from syncer.git.writer import with_trailers
from syncer.phrases import count
from syncer.sequencer.steps import LocalRevert, Pick, Revert

_LISTED_PATHS = 20
_LISTED_COMMITS = 200

_ISSUE = r"(?:[\w.-]+/[\w.-]+)?#\d|GH-\d|https?://\S+/(?:issues|pull)/\d"
_CLOSING = re.compile(
    rf"\b((?:close[sd]?|fix(?:e[sd])?|resolve[sd]?)(?::\s*|\s+))(?={_ISSUE})", re.IGNORECASE
)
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
    text = _as_upstreams(upstream_message.lstrip("\r\n").rstrip(), repo)
    if not text.lower().startswith(prefix.lower()):
        text = f"{prefix} {text}".rstrip()
    footer = [trailers.picked_from_line(pick.commit)]
    if pick.pr:
        footer.append(f"{trailers.PR}: {repo}#{pick.pr}")
    if pick.head:
        footer.append(f"{trailers.HEAD}: {pick.head}")
    if pick.purpose:
        footer.append(pick.purpose.trailer)
    footer += [f"{trailers.CURES}: {case}" for case in pick.cures]
    footer += [f"{trailers.DIFFERS}: {difference}" for difference in differences]
    return with_trailers(text, footer)


def local_revert_message(
    subject: str, revert: LocalRevert, config: Config, differences: Sequence[str]
) -> str:
    """The message of `git revert`, with the fork's tag, the reason and our trailers."""
    title = f"{config.fork.subject_prefix} {_as_upstreams(subject, config.upstream.repo)}"
    footer = [f"{trailers.REVERT}: {revert.commit}"]
    footer += [f"{trailers.DIFFERS}: {difference}" for difference in differences]
    paragraphs = [title, f"This reverts commit {revert.commit}.", revert.reason, "\n".join(footer)]
    return "\n\n".join(filter(None, map(str.strip, paragraphs))) + "\n"


def _as_upstreams(text: str, repo: str) -> str:
    """Upstream's text, in which no number points at the fork and no word closes an issue."""
    text = _CLOSING.sub(r"\1upstream ", text)
    return _CODE_OR_NUMBER.sub(lambda m: f"{repo}#{m['number']}" if m["number"] else m[0], text)


def replay_message(message: str, differences: Sequence[str]) -> str:
    """A carried patch's own message, with how a bump made it differ from upstream.

    A local patch says only which tests were regenerated.
    """
    new = [text for text in differences if text not in trailers.differences(message)]
    is_pick = bool(trailers.picked_from(message))
    new = [text for text in new if is_pick or text.startswith("regenerated ")]
    lines = [f"{trailers.DIFFERS}: {text}" for text in new]
    return with_trailers(message, lines) if lines else message


def backport_message(commit: Commit) -> str:
    """A commit's own message, with the trailer that names it. A pick stays a pick of upstream's."""
    return with_trailers(commit.message, [f"{trailers.BACKPORTED_FROM}: {commit.id}"])


def revert_message(pick: str, revert: Revert, config: Config) -> str:
    """The message that reverts the pick of an earlier head of a PR."""
    prefix = config.fork.subject_prefix
    subject = pick.partition("\n")[0].removeprefix(prefix).strip()
    return (
        f'{prefix} Revert "{subject}"\n\nThis reverts commit {revert.undoes}.\n\n'.lstrip()
        + f"It was picked from an earlier head of {config.upstream.repo}#{revert.pr}.\n"
    )


def listed(fork: Fork, heading: str, commits: Sequence[Commit]) -> list[str]:
    """A paragraph that lists commits, or none if there are none."""
    rows = [
        f"- {fork.layout.patch_file(commit.id) or f'{short(commit.id)} {commit.subject}'}"
        for commit in commits[:_LISTED_COMMITS]
    ]
    if not fork.layout.commits_are_patches:
        # They were written in another repository, so their numbers are not the fork's.
        rows = [_as_upstreams(row, fork.config.upstream.repo) for row in rows]
    if others := len(commits) - len(rows):
        rows.append(f"- {count(others, 'other')}")
    return ["\n".join([heading, *rows])] if rows else []


def describe(verb: str, paths: Sequence[str]) -> list[str]:
    """Values for the trailer that says how a pick differs from upstream's commit."""
    shown = [path if path.isprintable() else ascii(path) for path in paths[:_LISTED_PATHS]]
    if len(paths) > len(shown):
        shown.append(f"{len(paths) - len(shown)} more files")
    return [f"{verb} {path}" for path in shown]
