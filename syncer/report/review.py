"""What `check`, `split`, `propose` and `land` found or did."""

from collections.abc import Sequence
from dataclasses import asdict

from syncer.errors import CheckError
from syncer.git.objects import short
from syncer.phrases import count
from syncer.report.page import Line, Page, Span, WrappedLine, line
from syncer.review.commit_range import CommitRange
from syncer.review.description import verdict_words
from syncer.review.land import Landing
from syncer.review.propose import Proposal
from syncer.review.rules import Violation
from syncer.review.split import Split
from syncer.validate.results import Verdict


def check_page(commit_range: CommitRange, findings: Sequence[Violation]) -> Page:
    data = {
        "commits": [branch_commit.commit.id for branch_commit in commit_range.commits],
        **_findings_data(findings),
    }
    lines = _finding_lines(findings)
    if problems := sum(not finding.is_warning for finding in findings):
        return Page(
            data, lines, CheckError(f"{count(problems, 'problem')} in the branch's history.")
        )
    if not commit_range.commits:
        return Page(data, [line("The range holds no commit, so nothing was checked.", "warning")])
    return Page(
        data, [*lines, line(f"{count(len(commit_range.commits), 'commit')} checked.", "good")]
    )


def split_page(split: Split) -> Page:
    data: dict[str, object] = {"branch": split.original, "upstream": None, "fork": None}
    lines = []
    for key, (branch, commits) in zip(("upstream", "fork"), split.sides.items(), strict=False):
        data[key] = {"branch": branch, "commits": [commit.id for commit in commits]}
        lines.append(line(branch, "strong"))
        lines += ([Span(f"  {short(c.id)}  ", "quiet"), Span(c.subject)] for c in commits)
    if not split.sides:
        return Page(
            data, [line(f"{split.original} is all of one kind: there is nothing to split.")]
        )
    ending = f"The second ends in the same tree as {split.original}, which is as it was."
    return Page(data, [*lines, line(ending, "good")])


def proposal_page(proposal: Proposal) -> Page:
    pull, verdict = proposal.pull, proposal.evidence.validation.verdict
    data = {
        "branch": proposal.branch,
        "commit": proposal.evidence.commit.id,
        "result": proposal.change,
        "pr": pull and pull.number,
        "url": pull and pull.url,
        "title": proposal.title,
        "body": proposal.body,
        "verdict": verdict,
        "statuses": [
            {"context": s.context, "state": s.state, "description": s.description, "url": s.url}
            for s in proposal.statuses
        ],
        **_findings_data(proposal.findings),
    }
    lines = [line(proposal.title, "strong")]
    if proposal.change == "dry-run":
        # The margin keeps a template's line from being a workflow command.
        lines += [
            line(),
            *(line(f"| {row}".rstrip()) for row in proposal.body.splitlines()),
            line(),
        ]
        lines += (line(f"{s.context}: {s.state}, {s.description}") for s in proposal.statuses)
    lines += _finding_lines(proposal.findings)
    lines.append(
        line(verdict_words(proposal.evidence), "good" if verdict is Verdict.PASSED else "warning")
    )
    if proposal.change == "dry-run":
        action = f"refresh PR {pull.number}" if pull else "open a PR"
        pin = "the pinned commit to the fork of LLVM, then " if proposal.has_own_pin else ""
        lines.append(
            line(f"Nothing was sent. This would push {pin}{proposal.branch}, and {action}.")
        )
    elif pull:
        lines.append(line(f"PR {pull.number} is {proposal.change}: {pull.url}", "good"))
    return Page(data, lines)


def landing_page(landing: Landing) -> Page:
    pull = landing.pull
    how = {
        "merge": "with a merge commit",
        "rebase": "by rebasing",
        "squash": "by squashing",
        None: "already",
    }[landing.method]
    data: dict[str, object] = {
        "pr": pull.number,
        "url": pull.url,
        "head": pull.head,
        "method": landing.method,
        "result": "queued" if landing.is_queued else "merged",
    }
    if landing.is_queued:
        # Exit status 0 says that it is merged, and a queue may yet drop it.
        waiting = CheckError(
            f"PR {pull.number} is in the merge queue at {short(pull.head)}, and not merged yet. "
            f"GitHub merges it {how} once the queue's checks pass. The same command "
            "then says so."
        )
        return Page(data, error=waiting)
    return Page(data, [line(f"PR {pull.number} was merged {how}, at {short(pull.head)}.", "good")])


def _findings_data(findings: Sequence[Violation]) -> dict[str, object]:
    return {
        "problems": [asdict(finding) for finding in findings if not finding.is_warning],
        "warnings": [asdict(finding) for finding in findings if finding.is_warning],
    }


def _finding_lines(findings: Sequence[Violation]) -> list[Line]:
    lines: list[Line] = []
    for finding in findings:
        label = Span("warning  ", "warning") if finding.is_warning else Span("problem  ", "bad")
        lines.append(
            WrappedLine([label, Span(f"{short(finding.commit)}  ", "quiet"), Span(finding.subject)])
        )
        sentence = f"{finding.message[0].upper()}{finding.message[1:]}."
        lines.append(WrappedLine([Span(" " * 9), Span(sentence)]))
    return lines
