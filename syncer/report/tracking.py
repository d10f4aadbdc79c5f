"""`status`, `scan`, and edits to the tracked list."""

from collections.abc import Mapping
from dataclasses import asdict
from datetime import UTC, datetime

from syncer.git.objects import short
from syncer.phrases import count, listing
from syncer.report.page import Line, Page, Span, Tone, line
from syncer.track.alerts import Alert
from syncer.track.changes import Change
from syncer.track.lists import Edit
from syncer.track.scan import Scan, ScannedChange
from syncer.track.status import StatusReport

_TONES: dict[str, Tone] = {
    **dict.fromkeys(("landed", "relanded", "base", "picked", "land", "reland"), "good"),
    **dict.fromkeys(("reverted", "outdated", "revert"), "bad"),
    **dict.fromkeys(("partial", "unknown", "closed", "ready"), "warning"),
}
_MENTIONS = 10
_EVENTS = {
    "reverted": "reverted it in",
    "relanded": "replaced it with",
    "fixed": "followed it up in",
}
_WORKAROUNDS = {
    "waiting": "is still needed",
    "ready": "is no longer needed",
    "undone": "is gone",
    "unknown": "is not on this branch: merge it, or correct it with `syncer track --workaround`",
}


def edits_page(edits: Mapping[str, Edit]) -> Page:
    return Page(
        {"edits": [{"ref": ref, "result": result} for ref, result in edits.items()]},
        [line(f"{result:11}{ref}") for ref, result in edits.items()],
    )


def status_page(status: StatusReport) -> Page:
    data: dict[str, object] = {
        "branch": status.branch,
        "base": status.base,
        "changes": list(map(_change_data, status.changes)),
        "warnings": list(map(asdict, status.alerts)),
    }
    lines = [line(f"{status.branch}, on base {short(status.base)}", "quiet")]
    for change in status.changes:
        lines += [line(), *_change_lines(change, timeline=len(status.changes) == 1)]
    if not status.changes:
        lines += [line(), line("Nothing is tracked. `syncer track REF` adds a change.")]
    for alert in status.alerts:
        lines += [line(), *_alert_lines(alert)]
    return Page(data, lines)


def scan_page(scan: Scan) -> Page:
    changes = [
        {
            **_change_data(found.change),
            "rules": found.rules,
            "offered": found.is_offered,
            "waits_until": found.waits_until,
        }
        for found in scan.found
    ]
    data = {
        "base": scan.base,
        "changes": changes,
        "declined": scan.declined,
        "unchecked": scan.unchecked,
    }
    lines = [_found_line(found) for found in scan.found]
    offered = sum(found.is_offered for found in scan.found)
    declined = f", and {scan.declined} declined" if scan.declined else ""
    summary = f"{count(offered, 'change')} on offer since the base {short(scan.base)}{declined}."
    lines += [*([line()] if lines else []), line(summary, "strong")]
    if offered:
        lines.append(line("Next: `syncer status REF`, `syncer pick REF` or `syncer decline REF`"))
    return Page(dict(data), lines)


def _change_data(change: Change) -> dict[str, object]:
    data = {**vars(change), "subject": change.subject, "chain": list(map(vars, change.chain))}
    data["follow_ups"] = list(map(vars, change.fixes))
    data["mentions"] = list(map(vars, change.mentions))
    data["possible_relands"] = list(map(vars, change.possible_relands))
    data["workaround"] = change.workaround and asdict(change.workaround)
    return {key: data[key] for key in data if key not in ("fixes", "names", "reverts", "entry")}


def _change_lines(change: Change, timeline: bool) -> list[Line]:
    lines = [[Span(_name(change), "strong"), Span(f"  {change.subject}".rstrip())]]
    if change.reason:
        lines.append(line(f"  {'wanted':10}{change.reason}"))
    if timeline and change.chain:
        lines += [line(), *_timeline(change), line()]
    for side, state, evidence in (
        ("upstream", change.upstream, change.upstream_evidence),
        ("fork", change.fork, change.fork_evidence),
    ):
        lines.append([Span(f"  {side:10}"), _state(state), Span(evidence, "quiet")])
    for fix in change.fixes:
        lacks = f"{short(fix.commit)}  {fix.subject}"
        lines.append([Span(f"  {'lacks':10}{lacks}"), Span(f"  ({fix.relation})", "quiet")])
    for reland in change.possible_relands:
        possibly = f"  {'possibly':10}relanded as {short(reland.commit)}  {reland.subject}"
        lines.append(line(possibly, "warning"))
    for mention in change.mentions[:_MENTIONS]:
        lines.append(line(f"  {'named in':10}{short(mention.commit)}  {mention.subject}", "quiet"))
    if more := change.mentions[_MENTIONS:]:
        lines.append(line(f"  {'':10}and {len(more)} more, which --json lists", "quiet"))
    if workaround := change.workaround:
        name = f"{short(workaround.commit)} {workaround.subject}".strip()
        note = Span(f"the workaround {name} {_WORKAROUNDS[workaround.state]}", "quiet")
        lines.append([Span(f"  {'undo':10}"), _state(workaround.state), note])
    idle = (
        "ask again once the cause above is fixed"
        if change.upstream == "unknown"
        else "nothing to do"
    )
    return [*lines, line(f"  {'next':10}{change.next or idle}")]


def _timeline(change: Change) -> list[Line]:
    lines = []
    for event in change.chain:
        is_live = event.commit in change.live
        mark = "*" if is_live else "x" if event.role == "revert" else "o"
        lines.append(
            [
                Span(f"  {mark} {_day(event.time)}  "),
                _state(event.role),
                Span(f"{short(event.commit)}  ", "quiet"),
                Span(event.subject),
                Span("  <- live" * is_live, "good"),
            ]
        )
        lines.append(line("  |", "quiet"))
    return lines[:-1]


def _alert_lines(alert: Alert) -> list[Line]:
    by = listing(map(short, alert.by))
    return [
        [
            Span("warning: ", "warning"),
            Span(f"the fork carries {short(alert.fork_commit)}  {alert.subject}"),
        ],
        line(f"  Upstream has {_EVENTS[alert.kind]} {by}. Next: {alert.next}"),
    ]


def _found_line(found: ScannedChange) -> Line:
    change = found.change
    if found.waits_until:
        verdict = Span(f"waits to {_day(found.waits_until)[5:]}  ", "quiet")
    elif change.applies is None:
        verdict = Span(f"{'-':16}", "quiet")
    else:
        verdict = (
            Span(f"{'applies':16}", "good")
            if change.applies
            else Span(f"{'conflicts':16}", "warning")
        )
    return [
        Span(f"{_name(change):14}"),
        _state(change.upstream),
        _state(change.fork),
        verdict,
        Span(change.subject),
    ]


def _name(change: Change) -> str:
    return f"#{change.pr}" if change.pr else change.ref


def _state(word: str) -> Span:
    return Span(f"{word:10}", _TONES.get(word, "plain"))


def _day(time: int) -> str:
    return datetime.fromtimestamp(time, UTC).date().isoformat()
