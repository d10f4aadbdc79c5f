"""`carried` and `bump`."""

import shlex
from collections import Counter
from dataclasses import replace

from syncer.bump.operations import BumpResult, CarriedReport, Forecast, PatchForecast
from syncer.errors import ConflictError
from syncer.fork.advice import advised
from syncer.fork.fork import Fork
from syncer.git.objects import short
from syncer.phrases import count, listing
from syncer.report.page import Line, Page, Span, Tone, WrappedLine, line
from syncer.report.picks import outcome_page, pause_lines, unfinished_lines

_TONES: dict[str, Tone] = {"drop": "quiet", "keep": "good", "refresh": "warning"}
_LISTED = 30
_BUILD_NOTE = "That is the pin in {}. Once it is built, put its hash and checksums in {}."


def carried_page(fork: Fork, carried: CarriedReport) -> Page:
    forecast = carried.forecast
    data = {"branch": carried.branch, **_data(forecast)}
    judged = f", judged for {short(forecast.target)}" if forecast.moves else ""
    heading = f"{carried.branch}, on base {short(forecast.base)}{judged}"
    lines = [line(heading, "quiet"), *_patch_lines(forecast)]
    if carried.diff is not None:
        data["diff"] = carried.diff
        lines += [line(), *map(line, carried.diff.splitlines())] if carried.diff else []
    elif forecast.unexplained:
        lines.append(line(f"  `{advised(fork, 'carried', '--diff')}` shows them.", "quiet"))
    lines += [line(), line(_tally(forecast), "strong")]
    if carried.exported is not None:
        data["exported"] = list(map(str, carried.exported))
    if carried.exported:
        directory = shlex.quote(str(carried.exported[0].parent))
        base = short(forecast.base)
        lines.append(line(f"To replay them on {base}: git am -k {directory}/*.patch"))
    return Page(data, lines)


def bump_page(fork: Fork, bumped: BumpResult) -> Page:
    forecast, outcome, branch = bumped.forecast, bumped.outcome, bumped.branch
    page = outcome_page(fork, outcome) if outcome else Page({"branch": branch, "steps": []})
    if forecast is None:
        return page
    old, new = short(forecast.base), short(forecast.target)
    data = {**page.data, **_data(forecast), "moved": outcome is not None}
    if not forecast.moves:
        return Page(data, _standstill(fork, bumped, forecast))
    across = f", across {count(forecast.commits, 'commit')}" if forecast.commits else ""
    heading = f"On {old}" if old == new else f"From {old} to {new}{across}"
    lines = [line(heading, "quiet"), *_patch_lines(forecast), line()]
    if forecast.commits is None and fork.layout.history_tells_base:
        warning = f"warning: {old} is not on the base's branch. What only it has is left behind."
        lines += [line(warning, "warning"), line()]
    if outcome is None:
        stuck = any(
            patch.next == "refresh" for patch in (*forecast.patches, forecast.unexplained) if patch
        )
        error = ConflictError("`syncer bump` would pause for a patch to be refreshed.")
        lines.append(line(f"{_tally(forecast)} `syncer bump` would write {branch}.", "strong"))
        return Page(data, lines, error if stuck else None)
    if outcome.worktree:
        return replace(page, data=data, lines=[*lines, *pause_lines(fork, outcome)])
    lines.append(line(f"{branch} is on {new}. {_tally(forecast)}", "strong"))
    table = fork.config.fork
    if table.pin_build_file:
        lines.append(line(_BUILD_NOTE.format(table.pin_build_file, table.pin_file)))
    lines.append(line(f"Next: {advised(fork, 'validate', branch)}"))
    if fork.layout.history_tells_base:
        advice = "Land it by a merge commit or a fast-forward, never by a rebase."
        lines.append(line(advice, "quiet"))
    return Page(data, [*lines, *unfinished_lines(fork, outcome)])


def _standstill(fork: Fork, bumped: BumpResult, forecast: Forecast) -> list[Line]:
    table = fork.config.fork
    place = bumped.branch if bumped.existed else "the fork"
    lines = [line(f"Nothing to do: {place} is on {short(forecast.base)} already.")]
    if table.pin_build_file:
        lines.append(line(_BUILD_NOTE.format(table.pin_build_file, table.pin_file)))
    if reverted := [short(patch.commit) for patch in forecast.patches if patch.cause == "reverted"]:
        warning = f"warning: it carries {listing(reverted)}, which upstream reverted."
        lines += [
            line(warning, "warning"),
            line(f"  `{advised(fork, 'status')}` gives the command to undo that."),
        ]
    return lines


def _data(forecast: Forecast) -> dict[str, object]:
    residue = forecast.unexplained
    return {
        "base": forecast.base,
        "target": forecast.target,
        "commits": forecast.commits,
        "patches": [
            vars(patch) | {"reverts": list(map(vars, patch.reverts))} for patch in forecast.patches
        ],
        "unexplained": residue.paths if residue else [],
        "unexplained_next": residue and residue.next,
        "returning": list(forecast.returning),
        "later_reverts": list(map(vars, forecast.later_reverts)),
    }


def _patch_lines(forecast: Forecast) -> list[Line]:
    lines: list[Line] = []
    for patch in forecast.patches:
        action = Span(f"{patch.next:9}", _TONES[patch.next])
        kind = "revert" if patch.reverts and patch.kind == "local" else patch.kind
        name = Span(f"{kind:7}{short(patch.commit)}  ", "quiet")
        lines.append(WrappedLine([action, name, Span(patch.file or patch.subject)]))
        if patch.reason:
            lines.append(WrappedLine([Span(" " * 9), Span(f"({patch.reason})", "quiet")]))
    lines = [line(), *lines] if lines else []
    if forecast.later_reverts:
        lines += [line(), line("warning: upstream later reverts these of the new base:", "warning")]
        lines += (
            line(f"  {short(later.commit)}  {later.subject}  (in {short(later.revert)})")
            for later in forecast.later_reverts
        )
        lines.append(line("  Pick the reverts, or bump with --avoid-reverted.", "quiet"))
    if forecast.returning:
        lines += [line(), line("warning: the new base brings back what was taken out:", "warning")]
        lines += (line(f"  {short(c)}  {subject}") for c, subject in forecast.returning.items())
    if residue := forecast.unexplained:
        paths = residue.paths
        lines += [line(), line(f"No commit explains these. {_outlook(residue)}", "warning")]
        lines += (line(f"  {path}") for path in paths[:_LISTED])
        lines += [line(f"  and {len(paths) - _LISTED} more")] if paths[_LISTED:] else []
        lines += [line(f"  ({residue.reason})", "quiet")] if residue.next == "refresh" else []
    return lines


def _outlook(residue: PatchForecast) -> str:
    if residue.next == "drop":
        return f"A bump drops them: {residue.reason}."
    pauses = ", and pauses there" if residue.conflicts else ""
    return f"A bump keeps them as a commit of their own{pauses}:"


def _tally(forecast: Forecast) -> str:
    tally = Counter[str](patch.next for patch in forecast.patches)
    words = ", ".join(f"{word} {tally[word]}" for word in _TONES if tally[word])
    paths = len(forecast.unexplained.paths) if forecast.unexplained else 0
    unexplained = f"{count(paths, 'file')} unexplained." if paths else "Nothing is unexplained."
    return f"Patches: {words or 'none'}. {unexplained}"
