"""What `bisect`, `find-fix` and `reduce` found."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import asdict

from syncer import markup
from syncer.errors import CheckError, SyncerError
from syncer.fork.advice import advised
from syncer.fork.fork import Fork
from syncer.fork.trailers import cure_name, picked_from, pulls
from syncer.git.objects import Commit, short
from syncer.phrases import count, listing
from syncer.report.matrix import conclusion
from syncer.report.page import Line, Page, Span, WrappedLine, line
from syncer.report.picks import outcome_page
from syncer.report.validation import failure_lines
from syncer.search.bisect import Bisection, BisectResult
from syncer.search.findings import Finding, FixSearch, SideEffects
from syncer.search.reduce import Reduction
from syncer.sequencer.run import Outcome
from syncer.upstream.citations import Mention
from syncer.upstream.history import claimed_number
from syncer.validate.record import result_data
from syncer.validate.results import Verdict

REPORT_FILE = "report.md"
_LISTED = 5
_MOST_LINES_QUOTED = 100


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


def fix_search_page(fork: Fork, found: FixSearch, selection: Sequence[str]) -> Page:
    """The page of `find-fix`. `selection` holds the options that chose the cases."""
    start, plan, effects = found.start, found.plan, found.side_effects
    picks = outcome_page(fork, Outcome(plan)).data if plan else {"branch": None, "steps": []}
    data: dict[str, object] = {
        **picks,
        "fixes": list(map(asdict, found.cures)),
        "builds": found.builds,
        "searched_to": found.tip,
        "failures": list(map(_finding_data, found.findings)),
        "kernels": effects
        and {
            "compared": effects.compared,
            "changed": effects.changed,
            "widely": effects.is_wide,
            "broken": list(map(result_data, effects.broken)),
        },
    }
    if not found.findings:
        if start.verdict is not Verdict.PASSED:
            return Page(data, error=CheckError(f"No case fails. {conclusion(start)}"))
        done = line(f"No case fails at {start.revision}: there is nothing to fix.")
        return Page(data, [*_cure_lines(found), done])
    lines = _cure_lines(found)
    for finding in _one_of_each_kind(found.findings):
        lines += _finding_lines(finding, found)
    lines += _side_effect_lines(effects) if effects else []
    builds = count(found.builds, "build")
    if plan:
        made = count(sum(step.fork_commit is not None for step in plan.steps), "commit")
        is_target = not (fork.branch or fork.onto) and start.revision != plan.branch
        against = ("--against", fork.target if is_target else short(start.commit))
        lines.append(line(f"Added {made} to {plan.branch}, after {builds}.", "strong"))
        lines.append(line(f"Next: {advised(fork, 'validate', plan.branch, *against)}"))
    else:
        lines.append(line(f"No branch was made, after {builds}.", "quiet"))
    return Page(data, lines, _search_error(fork, found, selection))


def _finding_data(finding: Finding) -> dict[str, object]:
    return {
        "result": result_data(finding.failure),
        "cured": finding.is_cured,
        "hidden_by": list(map(asdict, finding.hidden_by)),
        "caused_by": [{"commit": c.id, "subject": c.subject} for c in finding.caused_by],
        "fails_at_tip": finding.fails_at_tip,
        "unpicked": list(map(asdict, finding.unpicked)),
    }


def _cure_lines(found: FixSearch) -> list[Line]:
    lines: list[Line] = []
    steps = found.plan.steps if found.plan else ()
    for cure in found.cures:
        lines += [_commit_line("fix", cure), *_more_lines("cures", cure.cases, most=2)]
        if cure.rests_on:
            run = count(cure.rests_on, "earlier commit")
            words = f"It could not be picked alone, and rests on {run}. It may not need them all."
            lines.append(line(words, "warning"))
    cures = {cure.commit for cure in found.cures}
    on_runs = {cure.commit for cure in found.cures if cure.rests_on > _LISTED}
    for step in steps:
        is_in_long_run = step.purpose and step.purpose.commit in on_runs
        if step.todo.commit not in cures and step.fork_commit and not is_in_long_run:
            named = Mention(step.todo.commit, step.todo.pr, step.original.subject)
            lines += [_commit_line("with", named), *_more_lines("because", [step.reason])]
    left_out = dict.fromkeys(test for step in steps for test in step.excluded)
    if left_out:
        lines.append(
            line(f"These tests conflict, and are left out: {listing(left_out)}", "warning")
        )
    for fix in found.plan.fixes if found.plan else ():
        follow_up = Mention(fix.commit, fix.pr, f"{fix.subject} ({fix.relation})")
        lines.append(_commit_line("not taken", follow_up))
    return [*lines, line()] if lines else []


def _commit_line(label: str, commit: Mention) -> Line:
    name = Span(f"{short(commit.commit)}  ", "quiet")
    return WrappedLine(
        [Span(f"{label:10}", "good" if label == "fix" else "plain"), name, Span(commit.subject)]
    )


def _more_lines(label: str, items: Sequence[str], most: int = _LISTED) -> Iterator[Line]:
    rest = [f"and {len(items) - most} more"] if items[most:] else []
    for index, item in enumerate([*items[:most], *rest]):
        yield WrappedLine([Span(f"  {'' if index else label:8}", "quiet"), Span(item, "quiet")])


def _one_of_each_kind(findings: Sequence[Finding]) -> list[Finding]:
    """The findings that have something to add to the cures, without those that repeat another."""
    kinds: dict[str, Finding] = {}
    for finding in findings:
        if finding.hidden_by or finding.caused_by or not finding.is_cured:
            kinds.setdefault(repr({**vars(finding), "failure": None}), finding)
    return list(kinds.values())


def _finding_lines(finding: Finding, found: FixSearch) -> list[Line]:
    failure = finding.failure
    lines = [line(cure_name(*failure.key), "strong"), line(f"  {failure.detail}")]
    if finding.caused_by:
        which = "one of these patches" if finding.caused_by[1:] else "this patch"
        lines.append(
            line(f"  It passes on the bare base, and fails from {which} of the fork's on:")
        )
        lines += (line(f"    {short(c.id)} {c.subject}") for c in finding.caused_by[:_LISTED])
    if finding.hidden_by:
        lines.append(line("  It is no longer checked after this, which only hides the failure:"))
        lines += (line(f"    {short(c.commit)} {c.subject}") for c in finding.hidden_by[:_LISTED])
    if finding.unpicked:
        words = "It passes upstream from this commit on, which could not be made to cure the fork"
        lines.append(line(f"  {words}:"))
        lines += (line(f"    {short(c.commit)} {c.subject}") for c in finding.unpicked[:_LISTED])
    if finding.fails_at_tip and found.tip:
        lines.append(
            line(f"  It fails on upstream's {short(found.tip)} too, with the fork's patches.")
        )
    return [*lines, line()]


def _side_effect_lines(effects: SideEffects) -> list[Line]:
    lines = []
    if effects.compared:
        changed = (
            f"It changes the code of {effects.changed} of {count(effects.compared, 'other kernel')}"
        )
        doubt = ", so it may only move the bug. Read it before you trust it."
        lines.append(line(changed + doubt, "warning") if effects.is_wide else line(f"{changed}."))
    if effects.broken:
        lines.append(line(f"It breaks {count(len(effects.broken), 'other kernel')}:", "bad"))
        lines += _more_lines("", [cure_name(*result.key) for result in effects.broken])
    return lines


def _search_error(fork: Fork, found: FixSearch, selection: Sequence[str]) -> SyncerError | None:
    """Why some case has no cure, and what to do about the first such."""
    if not (left := [finding for finding in found.findings if not finding.is_cured]):
        return None
    if found.is_cut_short:
        return CheckError("The builds ran out. Run the command again, and it goes on from here.")
    first, cases = left[0], count(len(left), "case")
    if first.unpicked:
        refs = [short(commit.commit) for commit in first.unpicked]
        take = advised(fork, "bump", "--to-include", *refs)
        if fork.layout.takes_patches:
            take = f"{advised(fork, 'pick', *refs, '--with-deps', '--build')}` or `{take}"
        return CheckError(f"No picks cure {cases}, though upstream has a fix. Try `{take}`.")
    if len(first.caused_by) == 1:
        return CheckError(
            f"Upstream has no fix for {cases}. The fork's own {short(first.caused_by[0].id)} is "
            "the cause: revert or repair it."
        )
    if first.fails_at_tip is None and not first.hidden_by:
        return CheckError(
            f"No pick cures {cases}, and the fork could not be judged on upstream's newer commits. "
            "See the build logs, or give --to an earlier commit."
        )
    revision = [] if found.start.revision == "HEAD" else [found.start.revision]
    reduce = advised(fork, "reduce", *revision, *selection, "--output", "report")
    return CheckError(f"Upstream has no fix for {cases}. To make a report of it: {reduce}")


def reduction_page(reduction: Reduction) -> Page:
    report, sizes = reduction.file.with_name(REPORT_FILE), reduction.lines
    data: dict[str, object] = {
        "file": str(reduction.file),
        "report": str(report),
        "result": result_data(reduction.failure),
        "symptom": reduction.symptom,
        "command": reduction.command,
        "case": reduction.case,
        "lines": sizes and {"before": sizes[0], "after": sizes[1]},
        "pass": reduction.first_pass,
        "commit": reduction.toolchain.built_from,
        "finished": reduction.is_finished,
    }
    facts = {
        "failure": reduction.symptom,
        "case": reduction.case,
        "IR": sizes and f"{count(sizes[1], 'line')}, from {sizes[0]}",
        "command": reduction.command,
        "pass": reduction.first_pass or "-opt-bisect-limit cannot tell",
    }
    lines: list[Line] = [line(cure_name(*reduction.failure.key), "strong")]
    lines += (WrappedLine([Span(f"  {k:10}"), Span(text)]) for k, text in facts.items() if text)
    lines.append(line())
    if reduction.others:
        more = count(reduction.others, "more failing case")
        lines.append(line(f"That leaves {more}. --arch, --case and --validator choose.", "quiet"))
    if not reduction.is_finished:
        lines.append(line("The time ran out. With more --seconds it may get smaller.", "warning"))
    lines.append(line(f"Wrote {reduction.file} and {REPORT_FILE}. Nothing was posted.", "strong"))
    return Page(data, lines)


def issue_markdown(reduction: Reduction) -> str:
    """The text of an upstream issue. It names no path of this machine."""
    failure, facts, file = reduction.failure, reduction.toolchain, reduction.file
    where = f" on {failure.arch}" if failure.arch else ""
    title = ", ".join(failure.rules) or reduction.symptom.partition(", in ")[0][:100]
    compiler = [f"LLVM {markup.prose(facts.version)}"] if facts.version else []
    compiler += [f"built from the fork's commit {facts.built_from}"] if facts.built_from else []
    compiler += [f"whose base is upstream's {reduction.base}"] if reduction.base else []
    parts = [f"# {markup.prose(title)}{where}", markup.block(reduction.symptom)]
    parts.append(f"Compiler: {', '.join(compiler) or 'it does not give its version'}.")
    if reduction.command:
        parts += ["To compile it:", markup.block(reduction.command)]
    if reduction.first_pass:
        name = markup.code(reduction.first_pass)
        parts.append(f"With `-opt-bisect-limit`, it first fails once {name} has run.")
    if reduction.case:
        again = ["syncer", "validate", "--validator", failure.validator, "--case", reduction.case]
        again += ["--arch", failure.arch] if failure.arch else []
        parts.append("It comes from this convolution, which syncer runs and checks against NumPy:")
        parts.append(markup.block(shlex.join(again)))
    if reduction.lines and reduction.lines[1] <= _MOST_LINES_QUOTED:
        parts += [f"{markup.code(file.name)}:", markup.block(file.read_text())]
    elif reduction.lines:
        parts.append(f"The input is {markup.code(file.name)}, of {reduction.lines[1]} lines.")
    return "\n\n".join(parts) + "\n"
