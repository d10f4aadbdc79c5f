"""`carried` and `bump`."""

import shlex
from collections import Counter
from dataclasses import asdict, replace

from syncer.bump.operations import BumpResult, CarriedReport, Forecast
from syncer.bump.rebase import PatchAction, RebasePlan
from syncer.errors import ConflictError
from syncer.fork import trailers
from syncer.fork.fork import Fork
from syncer.git.objects import short, under
from syncer.phrases import count, listing
from syncer.report.page import Entry, Line, Page, Span, Tone, line
from syncer.report.picks import outcome_page, pause_lines

_TONES: dict[str, Tone] = {"drop": "quiet", "keep": "good", "refresh": "warning"}
_LISTED = 30
_BUILD_NOTE = "That is the pin in {}. Once it is built, put its hash and checksums in {}."


def carried_page(carried: CarriedReport) -> Page:
    forecast, rebase = carried.forecast, carried.forecast.rebase
    data = {"branch": carried.branch, **_data(forecast)}
    judged = f", judged for {short(rebase.target.commit)}" if forecast.moves else ""
    heading = f"{carried.branch}, on base {short(rebase.state.base.commit)}{judged}"
    lines = [line(heading, "quiet"), *_rebase_lines(forecast)]
    if carried.diff is not None:
        data["diff"] = carried.diff
        lines += [line(), *map(line, carried.diff.splitlines())] if carried.diff else []
    elif rebase.unexplained:
        lines.append(line("  `syncer carried --diff` shows them.", "quiet"))
    lines += [line(), line(_tally(rebase), "strong")]
    if carried.exported is not None:
        data["exported"] = list(map(str, carried.exported))
    if carried.exported:
        directory = shlex.quote(str(carried.exported[0].parent))
        base = short(rebase.state.base.commit)
        lines.append(line(f"To replay them on {base}: git am -k {directory}/*.patch"))
    return Page(data, lines)


def bump_page(fork: Fork, bumped: BumpResult) -> Page:
    forecast, outcome, branch = bumped.forecast, bumped.outcome, bumped.branch
    page = outcome_page(fork, outcome) if outcome else Page({"branch": branch, "steps": []})
    if forecast is None:
        return page
    rebase = forecast.rebase
    old, new = short(rebase.state.base.commit), short(rebase.target.commit)
    data = {**page.data, **_data(forecast), "moved": outcome is not None}
    if not forecast.moves:
        return Page(data, _standstill(fork, bumped, rebase))
    across = f", across {count(forecast.commits, 'commit')}" if forecast.commits else ""
    lines = [line(f"From {old} to {new}{across}", "quiet"), *_rebase_lines(forecast), line()]
    if forecast.commits is None and fork.layout.is_vendored:
        warning = f"warning: {old} is not on the base's branch. What only it has is left behind."
        lines += [line(warning, "warning"), line()]
    if outcome is None:
        stuck = any(action.next == "refresh" for action in rebase.actions)
        error = ConflictError("`syncer bump` would pause for a patch to be refreshed.")
        lines.append(line(f"{_tally(rebase)} `syncer bump` would write {branch}.", "strong"))
        return Page(data, lines, error if stuck else None)
    if outcome.worktree:
        return replace(page, data=data, lines=[*lines, *pause_lines(fork, outcome)])
    lines.append(line(f"{branch} is on {new}. {_tally(rebase)}", "strong"))
    table = fork.config.fork
    if table.pin_build_file:
        lines.append(line(_BUILD_NOTE.format(table.pin_build_file, table.pin_file)))
    lines.append(line(f"Next: syncer validate {shlex.quote(branch)}"))
    lines.append(line("Land it by a merge commit or a fast-forward, never by a rebase.", "quiet"))
    return Page(data, lines)


def _standstill(fork: Fork, bumped: BumpResult, rebase: RebasePlan) -> list[Line]:
    table = fork.config.fork
    place = bumped.branch if bumped.existed else "the fork"
    lines = [line(f"Nothing to do: {place} is on {short(rebase.state.base.commit)} already.")]
    if table.pin_build_file:
        lines.append(line(_BUILD_NOTE.format(table.pin_build_file, table.pin_file)))
    if reverted := [
        short(action.commit.id) for action in rebase.actions if action.cause == "reverted"
    ]:
        warning = f"warning: it carries {listing(reverted)}, which upstream reverted."
        lines += [
            line(warning, "warning"),
            line("  `syncer status` gives the command to undo that."),
        ]
    return lines


def _data(forecast: Forecast) -> dict[str, object]:
    rebase = forecast.rebase
    return {
        "base": rebase.state.base.commit,
        "target": rebase.target.commit,
        "commits": forecast.commits,
        "patches": [_patch_data(rebase, action) for action in rebase.patches],
        "unexplained": _places(rebase, rebase.state.stack.unexplained.paths),
        "unexplained_next": rebase.unexplained and rebase.unexplained.next,
        "returning": [commit.id for commit in rebase.returning],
        "later_reverts": list(map(asdict, forecast.later_reverts)),
    }


def _patch_data(rebase: RebasePlan, action: PatchAction) -> dict[str, object]:
    state, message = rebase.state, action.commit.message
    numbers = trailers.pulls(message, state.session.fork.config.upstream.repo)
    numbers += filter(None, map(state.chains.citations.pr, action.sources))
    return {
        "commit": action.commit.id,
        "subject": action.commit.subject,
        "kind": action.kind,
        "next": action.next,
        "cause": action.cause,
        "reason": action.reason,
        "picked_from": list(action.sources) or state.provenance.trailer_sources(action.commit),
        "pr": next(iter(numbers), None),
        "paths": _places(rebase, action.paths),
        "conflicts": _places(rebase, frozenset(action.conflicts)),
    }


def _places(rebase: RebasePlan, paths: frozenset[str]) -> list[str]:
    return sorted(under(rebase.state.session.fork.prefix, path) for path in paths)


def _rebase_lines(forecast: Forecast) -> list[Line]:
    rebase, lines = forecast.rebase, list[Line]()
    for action in rebase.patches:
        name = Span(f"{action.kind:7}{short(action.commit.id)}  ", "quiet")
        lines.append(
            Entry(
                [Span(f"{action.next:9}", _TONES[action.next]), name, Span(action.commit.subject)]
            )
        )
        lines += (
            [Entry([Span(" " * 9), Span(f"({action.reason})", "quiet")])] if action.reason else []
        )
    lines = [line(), *lines] if lines else []
    if forecast.later_reverts:
        lines += [line(), line("warning: upstream later reverts these of the new base:", "warning")]
        lines += (
            line(f"  {short(later.commit)}  {later.subject}  (in {short(later.revert)})")
            for later in forecast.later_reverts
        )
        lines.append(line("  Pick the reverts, or bump with --avoid-reverted.", "quiet"))
    if rebase.returning:
        lines += [line(), line("warning: the new base brings back what the fork undid:", "warning")]
        lines += (line(f"  {short(one.id)}  {one.subject}") for one in rebase.returning)
    if residue := rebase.unexplained:
        paths = _places(rebase, residue.paths)
        lines += [line(), line(f"No commit explains these. {_outlook(residue)}", "warning")]
        lines += (line(f"  {path}") for path in paths[:_LISTED])
        lines += [line(f"  and {len(paths) - _LISTED} more")] if paths[_LISTED:] else []
        lines += [line(f"  ({residue.reason})", "quiet")] if residue.next == "refresh" else []
    return lines


def _outlook(residue: PatchAction) -> str:
    if residue.next == "drop":
        return f"A bump drops them: {residue.reason}."
    pauses = ", and pauses there" if residue.conflicts else ""
    return f"A bump keeps them as a commit of their own{pauses}:"


def _tally(rebase: RebasePlan) -> str:
    tally = Counter[str](action.next for action in rebase.patches)
    words = ", ".join(f"{word} {tally[word]}" for word in _TONES if tally[word])
    paths = len(rebase.state.stack.unexplained.paths)
    unexplained = f"{count(paths, 'file')} unexplained." if paths else "Nothing is unexplained."
    return f"Patches: {words or 'none'}. {unexplained}"
