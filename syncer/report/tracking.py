"""`status`, `scan`, and edits to the tracked list."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from datetime import UTC, datetime

from syncer.fork.advice import advised
from syncer.fork.fork import Fork
from syncer.git.objects import short
from syncer.phrases import count
from syncer.report.page import Block, Line, Page, Span, TextTable, Tone, WrappedLine, line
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
_NOTHING_TRACKED = "Nothing is tracked. `syncer track REF` adds a change."
_WORKAROUNDS = {
    "waiting": "is still needed",
    "ready": "is no longer needed",
    "undone": "is gone",
    "unknown": "is not on this branch: merge it, or correct it with --workaround on `track`",
}


def edits_page(edits: Mapping[str, Edit]) -> Page:
    return Page(
        {"edits": [{"ref": ref, "result": result} for ref, result in edits.items()]},
        [line(f"{result:11}{ref}") for ref, result in edits.items()],
    )


def status_page(reports: Sequence[StatusReport]) -> Page:
    status = reports[0]
    data = {**_status_data(status), "targets": list(map(_status_data, reports))}
    if reports[1:]:
        return Page(data, _by_target(reports))
    lines = [line(f"{status.branch}, on base {short(status.base)}", "quiet")]
    for change in status.changes:
        lines += [line(), *_change_lines(change, timeline=len(status.changes) == 1)]
    if not status.changes:
        lines += [line(), line(_NOTHING_TRACKED)]
    for alert in status.alerts:
        lines += [line(), *_alert_lines(alert)]
    return Page(data, lines)


def _status_data(status: StatusReport) -> dict[str, object]:
    return {
        "branch": status.branch,
        "base": status.base,
        "changes": list(map(_change_data, status.changes)),
        "warnings": list(map(asdict, status.alerts)),
    }


def _by_target(reports: Sequence[StatusReport]) -> list[Block]:
    """A table of changes by target, then what to run, then each target's warnings."""
    rows: dict[tuple[str, int | None], dict[str, Change]] = {}
    for report in reports:
        for change in report.changes:
            rows.setdefault((change.ref, change.pr), {})[report.branch] = change
    names = ("change", "upstream", *(report.branch for report in reports), "subject")
    table = [[Span(name, "strong") for name in names]]
    for cells in rows.values():
        first = next(iter(cells.values()))
        states = (cells[one.branch].fork if one.branch in cells else "-" for one in reports)
        words = (Span(word, _TONES.get(word, "plain")) for word in (first.upstream, *states))
        table.append([Span(_name(first)), *words, Span(first.subject)])
    lines: list[Block] = [line(f"{r.branch}, on base {short(r.base)}", "quiet") for r in reports]
    lines += [line(), TextTable(table) if rows else line(_NOTHING_TRACKED)]
    commands = (change.next for cells in rows.values() for change in cells.values())
    if advice := [line(f"  {command}") for command in dict.fromkeys(commands) if command]:
        lines += [line(), line("Next:"), *advice]
    for report in reports:
        for alert in report.alerts:
            lines += [line(), *_alert_lines(alert, report.branch)]
    return lines


def scan_page(fork: Fork, scan: Scan) -> Page:
    changes = [
        {
            **_change_data(found.change),
            "rules": found.rules,
            "offered": found.is_offered,
            "waits_until": found.waits_until,
            "repairs": found.repairs,
            **found.tests._asdict(),
        }
        for found in scan.found
    ]
    data = {
        "base": scan.base,
        "changes": changes,
        "declined": scan.declined,
        "unchecked": scan.unchecked,
        "tip": scan.tip,
        "older": scan.older,
    }
    lines = [row for found in scan.found for row in (_found_line(found), *_need_lines(found))]
    offered = sum(found.is_offered for found in scan.found)
    declined = f", and {scan.declined} declined" if scan.declined else ""
    summary = f"{count(offered, 'change')} on offer since the base {short(scan.base)}{declined}."
    lines += [*([line()] if lines else []), line(summary, "strong")]
    if scan.older:
        lines.append(line(f"--since leaves out {count(scan.older, 'older change')}.", "quiet"))
    if offered:
        take = ("bump", "--to-include", "REF") if fork.layout.prefers_bumps else ("pick", "REF")
        commands = (("status", "REF"), take, ("decline", "REF", "--reason", "TEXT"))
        lines.append(
            line("Next: `{}`, `{}` or `{}`".format(*(advised(fork, *c) for c in commands)))
        )
    return Page(dict(data), lines)


def _change_data(change: Change) -> dict[str, object]:
    data = {**vars(change), "subject": change.subject, "chain": list(map(vars, change.chain))}
    data["follow_ups"] = list(map(vars, change.fixes))
    data["mentions"] = list(map(vars, change.mentions))
    data["possible_relands"] = list(map(vars, change.possible_relands))
    data["possible_fixes"] = list(map(vars, change.possible_fixes))
    data["possible_revert"] = change.possible_revert and vars(change.possible_revert)
    data["workaround"] = change.workaround and asdict(change.workaround)
    return {key: data[key] for key in data if key not in ("fixes", "names", "reverts", "entry")}


def _change_lines(change: Change, timeline: bool) -> list[Line]:
    name = f"{_name(change)}  " if change.subject else _name(change)
    lines: list[Line] = [WrappedLine([Span(name, "strong"), Span(change.subject)])]
    if change.reason:
        lines.append(WrappedLine([Span(f"  {'wanted':10}"), Span(change.reason)]))
    if timeline and change.chain:
        lines += [line(), *_timeline(change), line()]
    for side, state, evidence in (
        ("upstream", change.upstream, change.upstream_evidence),
        ("fork", change.fork, change.fork_evidence),
    ):
        lines.append(WrappedLine([Span(f"  {side:10}"), _state(state), Span(evidence, "quiet")]))
    for fix in change.fixes:
        lacks = Span(f"  {'lacks':10}{short(fix.commit)}  ")
        lines.append(WrappedLine([lacks, Span(f"{fix.subject}  ({fix.relation})")]))
    for words, commits in (
        ("reverted in", filter(None, [change.possible_revert])),
        ("relanded as", change.possible_relands),
        ("fixed in", change.possible_fixes),
    ):
        for later in commits:
            possibly = Span(f"  {'possibly':10}{words} {short(later.commit)}  ", "warning")
            lines.append(WrappedLine([possibly, Span(later.subject)]))
    for mention in change.mentions[:_MENTIONS]:
        named = Span(f"  {'named in':10}{short(mention.commit)}  ", "quiet")
        lines.append(WrappedLine([named, Span(mention.subject, "quiet")]))
    if more := change.mentions[_MENTIONS:]:
        lines.append(line(f"  {'':10}and {len(more)} more, which --json lists", "quiet"))
    if workaround := change.workaround:
        name = f"{short(workaround.commit)} {workaround.subject}".strip()
        note = Span(f"the workaround {name} {_WORKAROUNDS[workaround.state]}", "quiet")
        lines.append(WrappedLine([Span(f"  {'undo':10}"), _state(workaround.state), note]))
    idle = "nothing to do"
    if change.upstream == "unknown":
        idle = "ask again once the cause above is fixed"
    elif change.live and not change.fork.is_held:
        idle = "wait until the base's branch has it"
    return [*lines, line(f"  {'next':10}{change.next or idle}")]


def _timeline(change: Change) -> list[Line]:
    lines: list[Line] = []
    for event in change.chain:
        is_live = event.commit in change.live
        mark = "*" if is_live else "x" if event.role == "revert" else "o"
        lines.append(
            WrappedLine(
                [
                    Span(f"  {mark} {_day(event.time)}  "),
                    _state(event.role),
                    Span(f"{short(event.commit)}  ", "quiet"),
                    Span(f"{event.subject}  <- live", "good") if is_live else Span(event.subject),
                ]
            )
        )
        lines.append(line("  |", "quiet"))
    return lines[:-1]


def _alert_lines(alert: Alert, carrier: str = "the fork") -> list[Line]:
    return [
        [
            Span("warning: ", "warning"),
            Span(f"{carrier} carries {short(alert.fork_commit)}  {alert.subject}"),
        ],
        line(f"  {alert.words}"),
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
    return WrappedLine(
        [
            Span(f"{_name(change):14}"),
            _state(change.upstream),
            _state(change.fork),
            verdict,
            Span(change.subject),
        ]
    )


def _need_lines(found: ScannedChange) -> list[Line]:
    """Why the fork needs a change, below its row."""
    tests, lines = found.tests, list[Line]()
    if tests.reproduces:
        label = Span(f"{'':14}{'reproduced':12}", "bad")
        lines.append(WrappedLine([label, Span(f"{tests.test}: {tests.symptom}", "quiet")]))
    if found.repairs:
        label = Span(f"{'':14}{'fix':12}", "warning")
        lines.append(WrappedLine([label, Span(found.repairs, "quiet")]))
    return lines


def _name(change: Change) -> str:
    return f"#{change.pr}" if change.pr else change.ref


def _state(word: str) -> Span:
    return Span(f"{word:10}", _TONES.get(word, "plain"))


def _day(time: int) -> str:
    return datetime.fromtimestamp(time, UTC).date().isoformat()
