"""What a plan leaves out: follow-ups, and the prerequisites of a conflict or of a build."""

import shlex
from dataclasses import asdict

from syncer.errors import CheckError
from syncer.git.objects import short
from syncer.phrases import count, listing
from syncer.pick.plan import BuildSearch, Fix, Needs, Obstacle, PickPlan, Prerequisite
from syncer.report.page import Line, Span, WrappedLine, line
from syncer.sequencer.steps import Plan

_LISTED = 30


def advice_data(plan: Plan) -> dict[str, object]:
    (fixes, needs), build = _advice(plan), _build(plan)
    suppliers = (*build.taken, *build.likely) if build else ()
    return {
        "follow_ups": list(map(asdict, fixes)),
        "prerequisites": list(map(asdict, (*needs.prerequisites, *suppliers))),
        "obstacles": list(map(asdict, needs.obstacles)),
        "exclude_for_tests": needs.test_globs,
        "own_tests_excluded": needs.own_tests,
        "build": build and _build_data(build),
    }


def advice_lines(plan: Plan, is_paused: bool) -> list[Line]:
    (fixes, needs), lines = _advice(plan), []
    if fixes:
        lines += [line(), line("Upstream has followed these up. --with-fixes takes:", "strong")]
        lines += [_commit_line(fix.commit, fix.subject, fix.relation) for fix in fixes]
    lines += _needs_lines(needs, plan.branch if is_paused else None)
    if build := _build(plan):
        return lines + _build_lines(build)
    if needs.prerequisites:
        note = "Prerequisites come from the text alone. --build also finds those needed to compile."
        lines.append(line(note, "quiet"))
    return lines


def build_error(plan: Plan, outcome: str) -> CheckError | None:
    """The error for a series that --build could not build. `outcome` says what became of it."""
    build = _build(plan)
    if build is None or build.result.status in ("built", "not-run"):
        return None
    verdict = "does not build" if build.result.status == "failed" else "could not be built"
    advice = " Run the command again with --with-deps." if build.likely else ""
    return CheckError(f"{outcome}, but it {verdict}: {build.result.detail.rstrip('.')}.{advice}")


def _build(plan: Plan) -> BuildSearch | None:
    return plan.build if isinstance(plan, PickPlan) else None


def _build_data(build: BuildSearch) -> dict[str, object]:
    data = asdict(build)
    return {**data.pop("result"), **data}


def _build_lines(build: BuildSearch) -> list[Line]:
    result, builds = build.result, count(build.builds, "build")
    if result.status == "not-run":
        return [line(), line(f"Nothing was built, because {result.detail}.", "warning")]
    if result.status == "built":
        found = f" Finding what it needs took {builds}." if build.taken else ""
        return [line(), line(f"It builds.{found}", "good")]
    lines = [line(), line(f"Build log  {result.log}")] if result.log else []
    if build.likely:
        lines.append(line("It likely needs these, which --with-deps tries:", "strong"))
        lines += map(_supplier_line, build.likely)
    elif build.tried:
        lines.append(line(f"These were tried in {builds}, and none of them is taken:", "strong"))
        lines += map(_supplier_line, build.tried)
        lines.append(line(f"The last build: {build.last_error}"))
    elif result.status == "failed" and not build.bound_hit:
        lines.append(line("No earlier upstream commit was found to supply what the errors name."))
    if build.bound_hit and result.status == "failed":
        lines.append(line(f"The search stopped at its bound of {builds}. Raise pick.max_builds."))
    return lines


def _supplier_line(supplier: Prerequisite) -> Line:
    note = f"{short(supplier.needed_by)} needs {supplier.name}"
    return _commit_line(supplier.commit, supplier.subject, note)


def _advice(plan: Plan) -> tuple[tuple[Fix, ...], Needs]:
    """A plan's follow-ups and prerequisites. A bump has none."""
    no_needs = Needs((), (), (), 0)
    return (plan.fixes, plan.needs or no_needs) if isinstance(plan, PickPlan) else ((), no_needs)


def _needs_lines(needs: Needs, paused: str | None) -> list[Line]:
    lines, found = [], needs.prerequisites
    if found and not needs.taken:
        abort = paused and shlex.join(["syncer", "abort", "--branch", paused])
        how = f"`{abort}`, then --with-deps, takes" if abort else "--with-deps takes"
        lines += [line(), line(f"It needs {count(len(found), 'earlier commit')}. {how}:", "strong")]
        lines += [
            _commit_line(p.commit, p.subject, "for tests only" if p.tests_only else "")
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
        if needs.own_tests:
            own = listing(needs.own_tests)
            warning = f"That also drops the wanted change's own edits to {own}"
            lines.append(line(f"{warning}, so those tests would not check it.", "warning"))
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
    text = f"{subject}  ({note})" if note else subject
    return WrappedLine([Span(f"  {short(commit)}  ", "quiet"), Span(text)])
