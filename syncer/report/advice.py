"""What a plan leaves out: follow-ups, and the prerequisites of a conflict."""

import shlex
from dataclasses import asdict

from syncer.git.objects import short
from syncer.phrases import count, listing
from syncer.pick.plan import Fix, Needs, Obstacle, PickPlan
from syncer.report.page import Line, Span, line
from syncer.sequencer.steps import Plan

_LISTED = 30


def advice_data(plan: Plan) -> dict[str, object]:
    fixes, needs = _advice(plan)
    return {
        "follow_ups": list(map(asdict, fixes)),
        "prerequisites": list(map(asdict, needs.prerequisites)),
        "obstacles": list(map(asdict, needs.obstacles)),
        "exclude_for_tests": needs.test_globs,
    }


def advice_lines(plan: Plan, is_paused: bool) -> list[Line]:
    (fixes, needs), lines = _advice(plan), []
    if fixes:
        lines += [line(), line("Upstream has followed these up. --with-fixes takes:", "strong")]
        lines += [_commit_line(fix.commit, fix.subject, fix.relation) for fix in fixes]
    return lines + _needs_lines(needs, is_paused)


def _advice(plan: Plan) -> tuple[tuple[Fix, ...], Needs]:
    """A plan's follow-ups and prerequisites. A bump has none."""
    no_needs = Needs((), (), (), 0)
    return (plan.fixes, plan.needs or no_needs) if isinstance(plan, PickPlan) else ((), no_needs)


def _needs_lines(needs: Needs, is_paused: bool) -> list[Line]:
    lines, found = [], needs.prerequisites
    if found and not needs.taken:
        how = "`syncer abort`, then --with-deps, takes" if is_paused else "--with-deps takes"
        lines += [line(), line(f"It needs {count(len(found), 'earlier commit')}. {how}:", "strong")]
        lines += [
            _commit_line(p.commit, p.subject, "for tests only" * p.tests_only)
            for p in found[:_LISTED]
        ]
        if len(found) > _LISTED:
            lines.append(line(f"  and {len(found) - _LISTED} more, which --json lists"))
    if spared := sum(prerequisite.tests_only for prerequisite in found):
        flags = " ".join(f"--exclude {shlex.quote(glob)}" for glob in needs.test_globs)
        lines += [
            line(),
            line(f"{count(spared, 'commit')} can be spared, as only tests need them:"),
        ]
        lines.append(line(f"  {flags}"))
    if found:
        lines.append(
            line(
                "Prerequisites are found from the text alone. Validation finds the rest.",
                "quiet",
            )
        )
    for obstacle in needs.obstacles:
        lines += [line(), line(_explain(obstacle, needs.bound), "warning")]
    return lines


def _explain(obstacle: Obstacle, bound: int) -> str:
    name, files = short(obstacle.commit), listing(obstacle.paths, 3)
    if obstacle.bound_hit:
        return (
            f"The search for what {name} needs stopped at its bound of {bound} commits. "
            "Raise pick.max_prerequisites, or resolve the conflict by hand."
        )
    victim = (
        name if obstacle.at == obstacle.commit else f"{short(obstacle.at)}, which {name} needs,"
    )
    if obstacle.patches:
        patches = listing(map(short, obstacle.patches))
        return f"The fork's own {patches} is in the way of {victim} in {files}."
    return f"No earlier upstream commit makes {victim} apply: the fork's copy differs in {files}."


def _commit_line(commit: str, subject: str, note: str) -> Line:
    return [
        Span(f"  {short(commit)}  ", "quiet"),
        Span(subject),
        Span(f"  ({note})" if note else "", "quiet"),
    ]
