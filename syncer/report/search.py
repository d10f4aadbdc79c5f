"""What `bisect` found."""

from syncer.errors import CheckError
from syncer.fork.advice import advised
from syncer.fork.fork import Fork
from syncer.fork.trailers import picked_from, pulls
from syncer.git.objects import Commit, short
from syncer.phrases import count
from syncer.report.matrix import conclusion
from syncer.report.page import Line, Page, line
from syncer.report.validation import failure_lines
from syncer.search.bisect import Bisection, BisectResult
from syncer.upstream.history import claimed_number
from syncer.validate.record import result_data
from syncer.validate.results import Verdict


def bisection_page(fork: Fork, bisection: Bisection) -> Page:
    upstream = fork.config.upstream.repo

    def commit_data(commit: Commit) -> dict[str, object]:
        is_upstream = commit.id in bisection.upstream
        return {
            "commit": commit.id,
            "upstream": is_upstream,
            "subject": commit.subject,
            "picked_from": next(iter(picked_from(commit.message)), None),
            "pr": claimed_number(commit)
            if is_upstream
            else next(iter(pulls(commit.message, upstream)), None),
        }

    findings, tip = bisection.findings, bisection.tip
    data: dict[str, object] = {
        "good": bisection.good,
        "bad": tip.commit,
        "findings": [
            {
                "culprit": finding.suspects[0].id if _is_exact(finding) else None,
                "suspects": list(map(commit_data, finding.suspects)),
                "may_be_older": finding.may_be_older or not finding.suspects,
                "next": _revert_command(fork, bisection, finding),
                "results": list(map(result_data, finding.failures)),
            }
            for finding in findings
        ],
        "skipped": [commit.id for commit in bisection.skipped],
        "tested": bisection.tested,
    }
    if not findings:
        if tip.verdict is not Verdict.PASSED:
            return Page(data, error=CheckError(f"No case fails. {conclusion(tip)}"))
        return Page(data, [line(f"No case fails at {tip.revision}: there is nothing to bisect.")])
    lines: list[Line] = []
    for finding in findings:
        lines.append(line(_heading(finding, bisection), "strong"))
        lines += (line(f"  {short(c.id)} {c.subject}") for c in finding.suspects[:20])
        lines += failure_lines(finding.failures)
        if command := _revert_command(fork, bisection, finding):
            lines.append(line(f"To carry a revert of it: {command}"))
        lines.append(line())
    skipped = f", and stepped over {len(bisection.skipped)}" if bisection.skipped else ""
    lines.append(line(f"Tried {count(bisection.tested, 'commit')}{skipped}.", "quiet"))
    # A base's own bug is shown, but does not spoil the answer about the branch's.
    own = [finding for finding in findings if not finding.is_excusable]
    if own and all(map(_is_exact, own)):
        return Page(data, lines)
    if all(_is_exact(finding) or not finding.suspects for finding in findings):
        return Page(
            data, lines, CheckError("Some failures are older. Give --good an earlier commit.")
        )
    return Page(data, lines, CheckError("Commits that could not be judged hide the one to blame."))


def _revert_command(fork: Fork, bisection: Bisection, finding: BisectResult) -> str | None:
    """The command that takes a blamed upstream commit out of the bump."""
    if not _is_exact(finding) or finding.suspects[0].id not in bisection.upstream:
        return None
    place = [] if fork.branch else ["--onto", short(bisection.tip.commit)]
    return advised(fork, "revert", short(finding.suspects[0].id), *place)


def _is_exact(finding: BisectResult) -> bool:
    return len(finding.suspects) == 1 and not finding.may_be_older


def _heading(finding: BisectResult, bisection: Bisection) -> str:
    cases, good = count(len(finding.failures), "case"), short(bisection.good)
    if not finding.suspects:
        return f"{cases} failed already at {good}:"
    if _is_exact(finding):
        whose = "upstream " * (finding.suspects[0].id in bisection.upstream)
        return f"This {whose}commit broke {cases}:"
    older = f", or one up to {good}," if finding.may_be_older else ""
    return f"One of these {len(finding.suspects)} commits{older} broke {cases}:"
