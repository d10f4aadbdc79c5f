"""`carried` and `bump`."""

import shlex
from collections import Counter
from dataclasses import asdict, replace

from syncer.bump.operations import Bumped, Carried, Forecast
from syncer.errors import ConflictError
from syncer.fork import trailers
from syncer.fork.account import Account, Fate
from syncer.fork.fork import Fork
from syncer.git.objects import short, under
from syncer.phrases import count, listing
from syncer.report.page import Line, Page, Span, Tone, line
from syncer.report.picks import outcome_page, pause_lines

_TONES: dict[str, Tone] = {"drop": "quiet", "keep": "good", "refresh": "warning"}
_LISTED = 30
_BUILD_NOTE = "That is the pin in {}. Once it is built, put its hash and checksums in {}."


def carried_page(carried: Carried) -> Page:
    forecast, account = carried.forecast, carried.forecast.account
    data = {"branch": carried.branch, **_data(forecast)}
    judged = f", judged for {short(account.target.commit)}" if forecast.moves else ""
    heading = f"{carried.branch}, on base {short(account.survey.base.commit)}{judged}"
    lines = [line(heading, "quiet"), *_account_lines(forecast)]
    if carried.diff is not None:
        data["diff"] = carried.diff
        lines += [line(), *map(line, carried.diff.splitlines())] if carried.diff else []
    elif account.unexplained:
        lines.append(line("  `syncer carried --diff` shows them.", "quiet"))
    lines += [line(), line(_tally(account), "strong")]
    if carried.exported is not None:
        data["exported"] = list(map(str, carried.exported))
    if carried.exported:
        folder = shlex.quote(str(carried.exported[0].parent))
        base = short(account.survey.base.commit)
        lines.append(line(f"To replay them on {base}: git am -k {folder}/*.patch"))
    return Page(data, lines)


def bump_page(fork: Fork, bumped: Bumped) -> Page:
    forecast, outcome, branch = bumped.forecast, bumped.outcome, bumped.branch
    page = outcome_page(fork, outcome) if outcome else Page({"branch": branch, "steps": []})
    if forecast is None:
        return page
    account = forecast.account
    old, new = short(account.survey.base.commit), short(account.target.commit)
    data = {**page.data, **_data(forecast), "moved": outcome is not None}
    if not forecast.moves:
        return Page(data, _standstill(fork, bumped, account))
    across = f", across {count(forecast.commits, 'commit')}" if forecast.commits else ""
    lines = [line(f"From {old} to {new}{across}", "quiet"), *_account_lines(forecast), line()]
    if forecast.commits is None and not fork.is_pinned:
        warning = f"warning: {old} is not on the base's branch. What only it has is left behind."
        lines += [line(warning, "warning"), line()]
    if outcome is None:
        stuck = any(fate.next == "refresh" for fate in account.fates)
        error = ConflictError("`syncer bump` would pause for a patch to be refreshed.")
        lines.append(line(f"{_tally(account)} `syncer bump` would write {branch}.", "strong"))
        return Page(data, lines, error if stuck else None)
    if outcome.worktree:
        return replace(page, data=data, lines=[*lines, *pause_lines(fork, outcome)])
    lines.append(line(f"{branch} is on {new}. {_tally(account)}", "strong"))
    table = fork.config.fork
    if table.pin_build_file:
        lines.append(line(_BUILD_NOTE.format(table.pin_build_file, table.pin_file)))
    lines.append(line(f"Next: syncer validate {shlex.quote(branch)}"))
    lines.append(line("Land it by a merge commit or a fast-forward, never by a rebase.", "quiet"))
    return Page(data, lines)


def _standstill(fork: Fork, bumped: Bumped, account: Account) -> list[Line]:
    table = fork.config.fork
    place = bumped.branch if bumped.existed else "the fork"
    lines = [line(f"Nothing to do: {place} is on {short(account.survey.base.commit)} already.")]
    if table.pin_build_file:
        lines.append(line(_BUILD_NOTE.format(table.pin_build_file, table.pin_file)))
    if reverted := [short(fate.commit.id) for fate in account.fates if fate.cause == "reverted"]:
        warning = f"warning: it carries {listing(reverted)}, which upstream reverted."
        lines += [
            line(warning, "warning"),
            line("  `syncer status` gives the command to undo that."),
        ]
    return lines


def _data(forecast: Forecast) -> dict[str, object]:
    account = forecast.account
    return {
        "base": account.survey.base.commit,
        "target": account.target.commit,
        "commits": forecast.commits,
        "patches": [_patch_data(account, fate) for fate in account.patches],
        "unexplained": _places(account, account.series.unexplained.paths),
        "unexplained_next": account.unexplained and account.unexplained.next,
        "returning": [commit.id for commit in account.returning],
        "later_reverts": list(map(asdict, forecast.later_reverts)),
    }


def _patch_data(account: Account, fate: Fate) -> dict[str, object]:
    survey, message = account.survey, fate.commit.message
    numbers = trailers.pulls(message, survey.space.fork.config.upstream.repo)
    numbers += filter(None, map(survey.chains.citations.pr, fate.sources))
    return {
        "commit": fate.commit.id,
        "subject": fate.commit.subject,
        "kind": fate.kind,
        "next": fate.next,
        "cause": fate.cause,
        "reason": fate.reason,
        "picked_from": list(fate.sources) or trailers.picked_from(message),
        "pr": next(iter(numbers), None),
        "paths": _places(account, fate.paths),
        "conflicts": _places(account, frozenset(fate.conflicts)),
    }


def _places(account: Account, paths: frozenset[str]) -> list[str]:
    return sorted(under(account.survey.space.fork.prefix, path) for path in paths)


def _account_lines(forecast: Forecast) -> list[Line]:
    account, lines = forecast.account, []
    for fate in account.patches:
        name = Span(f"{fate.kind:7}{short(fate.commit.id)}  ", "quiet")
        lines.append([Span(f"{fate.next:9}", _TONES[fate.next]), name, Span(fate.commit.subject)])
        lines += [line(f"{'':9}({fate.reason})", "quiet")] if fate.reason else []
    lines = [line(), *lines] if lines else []
    if forecast.later_reverts:
        lines += [line(), line("warning: upstream later reverts these of the new base:", "warning")]
        lines += (
            line(f"  {short(later.commit)}  {later.subject}  (in {short(later.revert)})")
            for later in forecast.later_reverts
        )
        lines.append(line("  Pick the reverts, or bump with --avoid-reverted.", "quiet"))
    if account.returning:
        lines += [line(), line("warning: the new base brings back what the fork undid:", "warning")]
        lines += (line(f"  {short(one.id)}  {one.subject}") for one in account.returning)
    if residue := account.unexplained:
        paths = _places(account, residue.paths)
        lines += [line(), line(f"No commit explains these. {_outlook(residue)}", "warning")]
        lines += (line(f"  {path}") for path in paths[:_LISTED])
        lines += [line(f"  and {len(paths) - _LISTED} more")] if paths[_LISTED:] else []
        lines += [line(f"  ({residue.reason})", "quiet")] if residue.next == "refresh" else []
    return lines


def _outlook(residue: Fate) -> str:
    if residue.next == "drop":
        return f"A bump drops them: {residue.reason}."
    pauses = ", and pauses there" if residue.conflicts else ""
    return f"A bump keeps them as a commit of their own{pauses}:"


def _tally(account: Account) -> str:
    tally = Counter[str](fate.next for fate in account.patches)
    words = ", ".join(f"{word} {tally[word]}" for word in _TONES if tally[word])
    paths = len(account.series.unexplained.paths)
    unexplained = f"{count(paths, 'file')} unexplained." if paths else "Nothing is unexplained."
    return f"Patches: {words or 'none'}. {unexplained}"
