"""Plans and picks, with the follow-ups and prerequisites that a plan leaves out."""

import shlex
from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict

from syncer.errors import CheckError, ConflictError, RefusedError, SyncerError
from syncer.fork.advice import advised, at_pause
from syncer.fork.fork import Fork
from syncer.fork.patch_stack import UNEXPLAINED
from syncer.git.objects import short, under
from syncer.phrases import count, listing
from syncer.pick.plan import (
    BuildSearch,
    Needs,
    Obstacle,
    PickPlan,
    Prerequisite,
    grouped,
)
from syncer.report.page import Line, Page, Span, Tone, WrappedLine, line
from syncer.sequencer.continuing import Aborted
from syncer.sequencer.run import Outcome
from syncer.sequencer.steps import (
    APPLIES_CLEANLY,
    Action,
    BumpOptions,
    Cause,
    Omit,
    Pick,
    PickOptions,
    Plan,
    Revert,
    Settlement,
    Step,
)

_TONES: dict[Action, Tone] = {
    Action.PICK: "good",
    Action.SKIP: "quiet",
    Action.CONFLICT: "warning",
    Action.REFUSE: "bad",
}
_PAST = {"replay": "applied", "local-revert": "reverted"}
_LISTED_FILES = _LISTED_COMMITS = 30
_LISTED_CAUSES = 8
_LISTED_STEPS = 5
_NO_NEEDS = Needs((), (), (), 0)


def plan_page(fork: Fork, plan: Plan) -> Page:
    plan = _with_advice(plan)
    lines = _series_lines(plan, lambda step: step.action)
    lines += _advice_lines(plan, is_paused=False)
    error: SyncerError | None = None
    command = f"`syncer {plan.operation.kind}`"
    if refused := plan.first(Action.REFUSE):
        error = RefusedError(f"{_name(refused)} would be refused: {refused.reason}.")
    elif conflict := plan.first(Action.CONFLICT):
        for step in _conflicting(plan):
            lines += [line(), *_conflict_lines(fork, step, (), step.proposals)]
        lines += _resolve_advice(fork, plan, conflict)
        error = ConflictError(
            f"{_name(conflict)} would conflict. {command} pauses there for you to resolve it."
        )
    else:
        picks = sum(step.action is Action.PICK for step in plan.steps)
        summary = f"{command} would add {count(picks, 'commit')} to {plan.branch}."
        lines += [line(), line(summary if picks else "There is nothing to pick.")]
        error = _build_error(plan.build, "The series applies")
    return Page(_data(fork, plan), lines, error)


def outcome_page(fork: Fork, outcome: Outcome) -> Page:
    plan = _with_advice(outcome.plan)
    lines = _series_lines(plan, _past_tense)
    lines += _advice_lines(plan, outcome.is_paused)
    data = _data(fork, plan)
    made = sum(step.fork_commit is not None for step in plan.steps)
    # A shell that went into the conflict's worktree is nowhere once that is removed.
    back = "" if fork.repo.started_in.is_dir() else f"cd {shlex.quote(str(fork.repo.root))} && "
    validate = line(f"Next: {back}{advised(fork, 'validate', plan.branch)}")
    verb = "revert" if _operation(plan) == "revert" else "pick"
    if (stop := plan.stop) is None:
        if error := _build_error(plan.build, f"The series is on {plan.branch}"):
            return Page(data, lines, error)
        if isinstance(plan.operation, BumpOptions):
            done = f"The bump is complete: {plan.branch} is on {short(plan.operation.base)}."
            lines += [line(), line(done, "strong"), validate]
        elif made:
            lines += [line(), line(f"Added {count(made, 'commit')} to {plan.branch}.", "strong")]
            lines.append(validate)
        else:
            unmade = "" if plan.branch_exists else f", so {plan.branch} was not made"
            lines += [line(), line(f"Nothing to {verb}{unmade}.")]
            lines += [validate] if back and plan.branch_exists else []
        lines += unfinished_lines(fork, outcome)
        return Page({**data, "left_to_edit": list(outcome.left_to_edit)}, lines)
    if not outcome.is_paused:
        refused = plan.first(Action.REFUSE) or stop
        message = f"Nothing was {verb}ed. {_name(refused)} is refused: {refused.reason}."
        return Page(data, lines, RefusedError(message))
    if outcome.worktree is None:
        message = (
            f"Paused, because {_name(stop)} is refused: {stop.reason} to "
            f"`{at_pause(plan.branch, 'continue')}`, or run `{at_pause(plan.branch, 'skip')}`."
        )
        return Page(data, lines, RefusedError(message))
    for later in _conflicting(plan)[1:]:
        lines += [line(), *_conflict_lines(fork, later, (), (), "Still to come, conflicts")]
    lines += [line(), *pause_lines(fork, outcome)]
    message = f"Paused at {_name(stop)}, which {stop.reason}."
    return Page({**data, "worktree": str(outcome.worktree)}, lines, ConflictError(message))


def continued_page(continued: Sequence[tuple[Fork, Outcome]]) -> Page:
    """The page of `continue`, with the other targets that took its resolution and went on."""
    page, *others = (outcome_page(fork, outcome) for fork, outcome in continued)
    lines, reused = list(page.lines), []
    for (fork, _), other in zip(continued[1:], others, strict=True):
        lines += [line(), line(f"{fork.target} waited at the same commit, and goes on:", "strong")]
        lines += other.lines
        lines += [line(str(other.error), "warning")] if other.error else []
        reused.append({"target": fork.target, **other.json})
    return Page({**page.data, "other_targets": reused}, lines, page.error)


def unfinished_lines(fork: Fork, outcome: Outcome) -> list[Line]:
    """What a written branch still needs: edits of its build files, or a push of its pin."""
    if outcome.left_to_edit:
        heading = line(
            f"`syncer check` fails until you do this on {outcome.plan.branch}:", "warning"
        )
        return [line(), heading, *(line(f"  {edit}") for edit in outcome.left_to_edit)]
    is_written = any(step.fork_commit for step in outcome.plan.steps)
    if not (is_written and fork.layout.publishes_patches):
        return []
    propose = advised(fork, "propose", outcome.plan.branch)
    return [line(f"Only this clone has the pinned commit, until `{propose}` pushes it.", "quiet")]


def pause_lines(fork: Fork, outcome: Outcome) -> list[Line]:
    stop = next(step for step in outcome.plan.steps if step.stops)
    conflicts = _conflict_lines(fork, stop, outcome.replayed, outcome.proposed)
    return [*conflicts, line(), *_next_steps(fork, outcome, stop)]


def aborted_page(aborted: Aborted) -> Page:
    place = f"is at {short(aborted.tip)}" if aborted.tip else "is removed"
    lines = [line(f"Aborted. {aborted.branch} {place}.")]
    if aborted.dropped:
        lines.append(line(f"The commits that it had end at {short(aborted.dropped)}."))
    return Page({"branch": aborted.branch, "tip": aborted.tip, "dropped": aborted.dropped}, lines)


def _data(fork: Fork, plan: PickPlan) -> dict[str, object]:
    tests = fork.tests
    steps = [
        {
            "commit": step.todo.commit,
            "fork_commit": step.fork_commit,
            "pr": step.todo.pr,
            "subject": step.original.subject,
            "action": step.action,
            "reason": step.reason,
            "instead_of": step.todo.instead_of if isinstance(step.todo, Pick | Omit) else None,
            "purpose": step.purpose and asdict(step.purpose),
            "undoes": step.todo.undoes if isinstance(step.todo, Revert) else None,
            "conflicts": [
                {
                    "path": under(fork.prefix, c.path),
                    "kind": c.kind,
                    "test": c.path in tests,
                    "proposal": step.proposals[c.path].rules if c.path in step.proposals else None,
                    "causes": [
                        _fields_but("path", one) for one in step.causes if one.path == c.path
                    ],
                }
                for c in step.conflicts
            ],
            "settled": step.settlement and _settlement_data(fork, step.settlement),
        }
        for step in plan.steps
    ]
    return {"branch": plan.branch, "steps": steps, **_advice_data(plan)}


def _fields_but(left_out: str, value: Cause | Obstacle | BuildSearch) -> dict[str, object]:
    return {name: field for name, field in asdict(value).items() if name != left_out}


def _settlement_data(fork: Fork, settlement: Settlement) -> dict[str, object]:
    return {
        "paths": [under(fork.prefix, path) for path in settlement.resolved],
        "by": settlement.by,
        "adapted_from": settlement.adapted_from and asdict(settlement.adapted_from),
    }


def _series_lines(plan: Plan, word: Callable[[Step], str]) -> list[Line]:
    lines = []
    for wanted, others in grouped(plan.steps, lambda s: s.todo.commit, lambda s: s.purpose):
        lines += _step_lines(wanted, word(wanted))
        rows = (row for step in others for row in _step_lines(step, word(step)))
        lines += (WrappedLine([Span("  "), *row]) for row in rows)
    return lines


def _step_lines(step: Step, word: str) -> list[Line]:
    commit = short(step.todo.commit)
    made = f" -> {short(step.fork_commit)}" if step.fork_commit else ""
    lines: list[Line] = [
        WrappedLine(
            [
                Span(f"{word:9}", _TONES[step.action]),
                Span(f"{commit}{made}  ", "quiet"),
                Span(step.original.subject),
            ]
        )
    ]
    if step.reason != APPLIES_CLEANLY:
        lines.append(WrappedLine([Span(" " * 9), Span(f"({step.reason})", "quiet")]))
    return lines


def _past_tense(step: Step) -> str:
    if step.action is Action.PICK:
        return _PAST.get(step.todo.kind, "picked") if step.fork_commit else "waiting"
    return {Action.SKIP: "skipped", Action.REFUSE: "refused"}.get(step.action, step.action)


def _conflicting(plan: Plan) -> list[Step]:
    """The first few steps that conflict."""
    return [step for step in plan.steps if step.action is Action.CONFLICT][:_LISTED_STEPS]


def _conflict_lines(
    fork: Fork,
    step: Step,
    replayed: Sequence[str],
    proposed: Collection[str],
    heading: str = "Conflicts",
) -> list[Line]:
    tests = fork.tests
    conflicts = sorted(step.conflicts, key=lambda conflict: conflict.path in tests)
    lines = [line(f"{heading} of {_name(step)}:", "strong")]
    for conflict in conflicts[:_LISTED_FILES]:
        note = "resolved by rerere: check it" if conflict.path in replayed else conflict.kind
        if conflict.path in proposed and (proposal := step.proposals.get(conflict.path)):
            note = f"a resolution is proposed, by the rule for {' and '.join(proposal.rules)}"
        lines.append(
            [
                Span(f"  {'test' if conflict.path in tests else 'source':8}", "warning"),
                Span(under(fork.prefix, conflict.path)),
                Span(f"  ({note})", "quiet"),
            ]
        )
        lines += _cause_lines([cause for cause in step.causes if cause.path == conflict.path])
    if len(conflicts) > _LISTED_FILES:
        lines.append(line(f"  and {len(conflicts) - _LISTED_FILES} more"))
    return lines


def _cause_lines(causes: Sequence[Cause]) -> list[Line]:
    """A row for each commit behind a file's conflicts, with the lines that it is behind."""
    places: dict[str, list[str]] = {}
    for cause in causes:
        places.setdefault(cause.description, []).extend([str(cause.line)] if cause.line else [])
    rows: list[Line] = []
    for description, numbers in list(places.items())[:_LISTED_CAUSES]:
        place = f"line{'s' * (len(numbers) > 1)} {listing(numbers, 3)}: " if numbers else ""
        rows.append(WrappedLine([Span(f"{'':10}{place}", "quiet"), Span(description)]))
    if len(places) > len(rows):
        rows.append(line(f"{'':10}and {len(places) - len(rows)} more, which --json lists"))
    return rows


def _resolve_advice(fork: Fork, plan: Plan, step: Step) -> list[Line]:
    """What --resolve would do about a predicted conflict, if anything."""
    if isinstance(plan.operation, BumpOptions):
        return []
    if len(step.proposals) == len(step.conflicts) and not plan.operation.resolve:
        return [line("--resolve commits the proposal without a pause.")]
    if resolver := fork.config.pick.resolver:
        return [line(f"With --resolve, {resolver[0]} is tried first. A plan does not run it.")]
    return []


def _operation(plan: Plan) -> str:
    """The command that a plan belongs to."""
    is_revert = isinstance(plan.operation, PickOptions) and plan.operation.is_revert
    return "revert" if is_revert else plan.operation.kind


def _next_steps(fork: Fork, outcome: Outcome, step: Step) -> list[Line]:
    tests, options = fork.tests, outcome.plan.operation
    branch, worktree = outcome.plan.branch, str(outcome.worktree)
    is_all_proposed = len(outcome.proposed) == len(step.conflicts)
    when = "if the proposal is right" if is_all_proposed else "once the files are resolved"
    commands = [("continue", when)]
    can_ask = not isinstance(options, BumpOptions) and not options.resolve and not is_all_proposed
    if can_ask and fork.config.pick.resolver:
        commands.append(("continue --resolve", "let pick.resolver try"))
    if any(conflict.path in tests for conflict in step.conflicts):
        commands.append(("continue --regenerate", "merge the tests, and regenerate checks"))
    whole = f"undo the whole {_operation(outcome.plan)}"
    commands += [("skip", "leave this commit out"), ("abort", whole)]
    commands = [(at_pause(branch, *command.split()), why) for command, why in commands]
    if outcome.proposed:
        commands[:0] = [
            ("git diff AUTO_MERGE", "see the proposal beside the conflict"),
            ("git checkout --merge -- FILE", "get a file's markers back"),
        ]
    commands.append(("git sparse-checkout disable", "there, to get every file and build"))
    width = max(len(command) for command, _ in commands)
    return [
        line("Resolve them in a worktree of their own:"),
        line(f"  cd {shlex.quote(worktree)}", "strong"),
        *([Span(f"  {command:{width}}"), Span(f"  # {why}", "quiet")] for command, why in commands),
    ]


def _name(step: Step) -> str:
    todo = step.todo
    if step.original.subject == UNEXPLAINED:
        return "the commit of unexplained differences"
    return short(todo.commit) + (f" (#{todo.pr})" if todo.pr else "")


def _with_advice(plan: Plan) -> PickPlan:
    """Convert a plan to a `PickPlan`. For a bump or a backport, the advice is empty."""
    return plan if isinstance(plan, PickPlan) else PickPlan(**vars(plan))


def _advice_data(plan: PickPlan) -> dict[str, object]:
    needs, build = plan.needs or _NO_NEEDS, plan.build
    suppliers = (*build.taken, *build.likely) if build else ()
    return {
        "follow_ups": list(map(asdict, plan.fixes)),
        "prerequisites": list(map(asdict, (*needs.prerequisites, *suppliers))),
        "absent_bugs": list(map(asdict, plan.absent_bugs)),
        "obstacles": [_fields_but("causes", obstacle) for obstacle in needs.obstacles],
        "exclude_for_tests": needs.test_globs,
        "own_tests_excluded": needs.own_tests,
        "build": build and {**asdict(build.result), **_fields_but("result", build)},
    }


def _advice_lines(plan: PickPlan, is_paused: bool) -> list[Line]:
    needs, lines = plan.needs or _NO_NEEDS, []
    if plan.fixes:
        lines += [line(), line("Upstream has followed these up. --with-fixes takes:", "strong")]
        lines += [_commit_line(fix.commit, fix.subject, fix.relation) for fix in plan.fixes]
    for bug in plan.absent_bugs:
        words = f"{short(bug.commit)} is a fix, but the fork does not have this bug"
        lines += [line(), line(f"{words}: {bug.evidence}.", "warning")]
    lines += _needs_lines(needs, plan.branch if is_paused else None)
    if plan.build:
        return lines + _build_lines(plan.build)
    if needs.prerequisites:
        note = "Prerequisites come from the text alone. --build also finds those needed to compile."
        lines.append(line(note, "quiet"))
    return lines


def _build_error(build: BuildSearch | None, outcome: str) -> CheckError | None:
    """The error for a series that --build could not build. `outcome` says what became of it."""
    if build is None or build.result.status in ("built", "not-run"):
        return None
    verdict = "does not build" if build.result.status == "failed" else "could not be built"
    advice = " Run the command again with --with-deps." if build.likely else ""
    return CheckError(f"{outcome}, but it {verdict}: {build.result.detail.rstrip('.')}.{advice}")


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


def _needs_lines(needs: Needs, paused: str | None) -> list[Line]:
    lines, found = [], needs.prerequisites
    if found and not needs.taken:
        abort = paused and at_pause(paused, "abort")
        how = f"`{abort}`, then --with-deps, takes" if abort else "--with-deps takes"
        heading = f"It needs {count(len(found), 'earlier commit')}: {needs.size}. {how}:"
        lines += [line(), line(heading, "strong")]
        for needed in found[:_LISTED_COMMITS]:
            note = count(needed.lines or 0, "line") + ", for tests only" * needed.tests_only
            lines.append(_commit_line(needed.commit, needed.subject, note))
        if len(found) > _LISTED_COMMITS:
            lines.append(line(f"  and {len(found) - _LISTED_COMMITS} more, which --json lists"))
    elif found:
        lines += [line(), line(f"The prerequisites bring {needs.size}.")]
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
    if obstacle.at == obstacle.commit:
        return f"No earlier upstream commit makes {name} apply."
    needs = f"{name} needs {short(obstacle.at)}, which conflicts in {files}"
    causes = listing(dict.fromkeys(cause.description for cause in obstacle.causes), 3)
    return f"{needs} with {causes}." if causes else f"{needs}."


def _commit_line(commit: str, subject: str, note: str) -> Line:
    return WrappedLine([Span(f"  {short(commit)}  ", "quiet"), Span(f"{subject}  ({note})")])
