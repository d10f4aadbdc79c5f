"""Handing trouble to a person: a label and a comment on the PR, or else an issue."""

import logging
import re
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property

from syncer import markup
from syncer.files import digest
from syncer.fork.fork import Fork
from syncer.git.objects import short
from syncer.github.connection import GitHubError
from syncer.github.pulls import Issue, Pull
from syncer.review.body import safe_title
from syncer.review.fork_on_github import ForkOnGitHub
from syncer.review.marker import Marker, refreshed
from syncer.schedule.desired import scheduled_prefix
from syncer.schedule.outcome import Attention, AttentionKind, Blocker, BranchOutcome

log = logging.getLogger(__name__)

LABEL = "syncer-attention"

MOST_ISSUES = 20

_MARK = re.compile(r"^<!-- syncer-attention 1 (\S+) (\w+) -->", re.MULTILINE)
_LISTED, _WITH_LOGS, _LOG_CHARACTERS = 30, 3, 1500
_TAKE_OVER = "To take it over, run this in a clone, after `git fetch`:"
_COMMAND = re.compile(rf"{re.escape(_TAKE_OVER)}\s+`{{3,}}text\s+(.*\S)")
_TITLES: dict[AttentionKind, str] = {
    "conflict": "conflicts",
    "failed": "did not pass validation",
    "reverted": "holds a change that upstream reverted",
    "refused": "needs a decision",
}


def blocker_markdown(blocker: Blocker) -> str:
    """Describe a branch's trouble for a notice or a job's summary, with the command for it."""
    parts = [f"{markup.prose(blocker.summary[:1000]).rstrip('.')}."]
    needs = [
        f"{markup.code(short(p.commit))} {markup.prose(p.subject[:200])}"
        for p in blocker.prerequisites
    ]
    for heading, items in (
        ("The conflicts are in:", [markup.code(path[:300]) for path in blocker.files]),
        ("It applies after these earlier commits, which `--with-deps` takes:", needs),
    ):
        more = [f"and {len(items) - _LISTED} more"] if items[_LISTED:] else []
        if items:
            parts += [heading, "\n".join(f"- {item}" for item in (*items[:_LISTED], *more))]
    for result in blocker.failures[:_WITH_LOGS]:
        place = " on ".join(filter(None, (result.validator, result.arch)))
        name = markup.link(markup.prose(place), result.url or "")
        case, detail = markup.code(result.case[:600]), markup.prose(result.detail[:600])
        parts.append(f"{name}, {case}: {detail}")
        parts += map(markup.block, filter(None, (result.log[-_LOG_CHARACTERS:], result.reproduce)))
    parts += [_TAKE_OVER, markup.block(blocker.command)]
    if blocker.afterwards:
        parts.append(
            f"{markup.code(blocker.afterwards)} hands it back. "
            "To drop it, untrack it and delete its branch."
        )
    return "\n\n".join(parts)


def _mark(branch: str, blocker: Blocker | None) -> str:
    """Return the hidden first line of a notice, by which a later run knows its trouble again."""
    return f"<!-- syncer-attention 1 {branch} {digest(blocker and blocker.identity)[:12]} -->"


def _by_branch(fork: Fork, issues: Iterable[Issue]) -> dict[str, Issue]:
    """Return the notices about one target and its scheduled branches, by the branch."""
    marked = ((_MARK.search(issue.body), issue) for issue in issues)
    prefix = scheduled_prefix(fork)
    return {
        mark[1]: issue
        for mark, issue in marked
        if mark and (mark[1].startswith(prefix) or mark[1] == fork.target)
    }


def read_notices(fork: Fork, issues: Iterable[Issue]) -> Iterator[Attention]:
    """Yield what the open issues about a target ask of a person."""
    for branch, issue in _by_branch(fork, issues).items():
        title = issue.title.removeprefix(f"{branch} ").replace("`", "")
        kinds = [kind for kind, words in _TITLES.items() if title.startswith(words)]
        kind: AttentionKind = kinds[0] if kinds else "refused"
        # A log that the notice quotes comes before the command, and may hold any words.
        if issue.is_open and (commands := _COMMAND.findall(issue.body)):
            subject = title.removeprefix(_TITLES[kind]).lstrip(": ")
            summary = f"{subject}: It {_TITLES[kind]}".removeprefix(": ")
            yield Attention(kind, branch, summary, commands[-1], fork.target, issue.url)


class Notices:
    """Makes and clears one target's notices.

    Each step can be repeated, and a label comes first and goes last, so a kill loses nothing.
    """

    def __init__(self, github: ForkOnGitHub, labelled: Callable[[], list[Issue]]) -> None:
        self._issues, self._fork, self._labelled = github.issues, github.fork, labelled

    @cached_property
    def _by_branch(self) -> dict[str, Issue]:
        return _by_branch(self._fork, self._labelled())

    def settle(self, outcome: BranchOutcome, pull: Pull | None) -> None:
        """Tell of a branch's trouble once, or clear the notice if the trouble has ended."""
        blocker = outcome.blocker
        mark = _mark(outcome.branch, blocker)
        text = f"{mark}\n{blocker_markdown(blocker)}" if blocker else None
        if pull:
            self._on_pull(outcome, pull, mark, text)
        if blocker and text and not pull:
            start = f"{outcome.branch} {_TITLES[blocker.kind]}{':' if outcome.subject else ''}"
            self._in_issue(outcome, mark, safe_title(start, outcome.subject), text)
        elif issue := self._by_branch.get(outcome.branch):
            self._close(issue)
            outcome.writes.append(f"closed issue {issue.number}")

    def is_news(self, outcome: BranchOutcome, blocker: Blocker) -> bool:
        """Whether no issue tells of this trouble yet."""
        issue = self._by_branch.get(outcome.branch)
        return not (issue and _mark(outcome.branch, blocker) in issue.body)

    def is_silenced(self, branch: str) -> bool:
        """Whether a person has closed the issue about a branch, and left its label."""
        return branch in self._by_branch and not self._by_branch[branch].is_open

    def close_others(self, branches: set[str]) -> None:
        """Close the issues about any other branch: it is not wanted now, or the fork has it."""
        for branch, issue in self._by_branch.items():
            if branch not in branches:
                self._close(issue)

    def _on_pull(self, outcome: BranchOutcome, pull: Pull, mark: str, text: str | None) -> None:
        if not text and LABEL not in pull.labels:
            return
        comments = self._issues.comments(pull.number)
        ours = {number: body for number, body in comments.items() if _MARK.match(body)}
        is_told = bool(text) and any(body.startswith(mark) for body in ours.values())
        if text and LABEL not in pull.labels:
            self._issues.add_label(pull.number, LABEL)
            outcome.writes.append("labelled the PR")
        if text and not is_told:
            self._issues.comment(pull.number, text)
            outcome.writes.append("commented")
        for number in (n for n, body in ours.items() if not (text and body.startswith(mark))):
            self._issues.delete_comment(pull.number, number)
        if not text:
            self._issues.remove_label(pull.number, LABEL)
            outcome.writes.append("cleared the label and the comment")

    def _in_issue(self, outcome: BranchOutcome, mark: str, title: str, text: str) -> None:
        issue = self._by_branch.get(outcome.branch)
        if issue is None:
            if sum(known.is_open for known in self._by_branch.values()) >= MOST_ISSUES:
                return
            try:
                issue = self._issues.create(title, refreshed("", text, Marker()), LABEL)
                self._by_branch[outcome.branch] = issue
            except GitHubError as error:
                # A fork starts with its issues turned off.
                if error.answer not in (403, 410):
                    raise
                log.warning(
                    "No issue can be opened, so only this report tells of %s.", outcome.branch
                )
                return
            outcome.writes.append(f"opened issue {issue.number}")
        elif mark not in issue.body:
            self._issues.reword(issue.number, title, refreshed(issue.body, text, Marker()))
            outcome.writes.append(f"rewrote issue {issue.number}")
        outcome.url = issue.url

    def _close(self, issue: Issue) -> None:
        if issue.is_open:
            self._issues.close(issue.number)
        self._issues.remove_label(issue.number, LABEL)
