"""`status`, `scan`, and edits to the tracked list."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from syncer.fork.advice import advised
from syncer.fork.fork import Fork
from syncer.git.objects import short
from syncer.phrases import count
from syncer.report.page import Block, Line, Page, Span, TextTable, Tone, WrappedLine, line
from syncer.track.changes import Change
from syncer.track.lists import Edit
from syncer.track.scan import Scan, ScannedChange
from syncer.track.status import Alert

if TYPE_CHECKING:  # `track` and `scan` should not wait for the schedule's modules to load
    from syncer.schedule.outcome import Attention
    from syncer.schedule.status import ShownChange, TargetStatus

WAITING = "Waiting for a person"

_ATTENTION_TONES: dict[str, Tone] = {"ready": "good", "incomplete": "warning", "fix": "warning"}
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


def attention_lines(items: Sequence[Attention]) -> list[Line]:
    """List what waits for a person, each with its command, and end with a blank line."""
    lines = [line(f"{WAITING}:", "strong")]
    for item in items:
        kind = Span(f"  {item.kind:12}", _ATTENTION_TONES.get(item.kind, "bad"))
        lines.append([kind, Span(item.branch), Span(f"  {item.url}" if item.url else "", "quiet")])
        lines.append(WrappedLine([Span(" " * 14), Span(item.summary, "quiet")]))
        lines.append(line(f"{'':14}{item.next}"))
    return [*lines, line()] if items else []


def status_page(targets: Sequence[TargetStatus]) -> Page:
    from syncer.schedule.attention import by_urgency

    attention = by_urgency(item for target in targets for item in target.attention or ())
    data = {
        **_status_data(targets[0]),
        "attention": list(map(asdict, attention)),
        "targets": list(map(_status_data, targets)),
    }
    lines: list[Block] = [*attention_lines(attention)]
    lines += (line(f"{t.report.branch}, on base {short(t.report.base)}", "quiet") for t in targets)
    changes = targets[0].distinct_changes
    if not any(target.changes for target in targets):
        lines += [line(), line(_NOTHING_TRACKED)]
    elif targets[1:]:
        lines += _by_target(targets, attention)
    else:
        for shown in changes:
            lines += [line(), *_change_lines(shown, timeline=len(changes) == 1)]
    for target in targets:
        carrier = target.report.branch if targets[1:] else "the fork"
        for alert in target.unlisted_alerts:
            lines += [line(), *_alert_lines(alert, carrier)]
    return Page(data, lines)


def _status_data(status: TargetStatus) -> dict[str, object]:
    changes = [
        {
            **_change_data(shown.change),
            "refs": shown.refs,
            "underway": shown.underway
            and {key: getattr(shown.underway, key) for key in ("branch", "pr", "url")},
        }
        for shown in status.changes
    ]
    return {
        "branch": status.report.branch,
        "base": status.report.base,
        "changes": changes,
        "warnings": list(map(asdict, status.report.alerts)),
    }


def _by_target(targets: Sequence[TargetStatus], attention: Sequence[Attention]) -> list[Block]:
    """Draw a table of changes by target, and list the commands that are not given above it."""
    rows: dict[tuple[str, int | None], dict[str, ShownChange]] = {}
    for target in targets:
        for shown in target.distinct_changes:
            rows.setdefault((shown.change.ref, shown.change.pr), {})[target.report.branch] = shown
    names = [target.report.branch for target in targets]
    table = [[Span(name, "strong") for name in ("change", "upstream", *names, "subject")]]
    doubts: list[Line] = []
    for cells in rows.values():
        first = next(iter(cells.values())).change
        states = (_cell(cells[name]) if name in cells else "-" for name in names)
        words = (Span(word, _TONES.get(word, "plain")) for word in (first.upstream, *states))
        table.append([Span(_name(first)), *words, Span(first.subject)])
        doubts += _possibly_lines([shown.change for shown in cells.values()], f"{_name(first)}  ")
    lines: list[Block] = [line(), TextTable(table), *([line(), *doubts] if doubts else [])]
    commands = dict.fromkeys(s.change.next for cells in rows.values() for s in cells.values())
    given = {None, *(item.next for item in attention)}
    if advice := [line(f"  {command}") for command in commands if command not in given]:
        lines += [line(), line("Next:"), *advice]
    return lines


def _cell(shown: ShownChange) -> str:
    if not shown.underway:
        return shown.change.fork
    return f"in PR {shown.underway.pr}" if shown.underway.pr else "on a branch"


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
    # asdict copies every value, which takes too long for a scan of thousands of changes.
    data = {**vars(change), "subject": change.subject, "follow_ups": list(map(vars, change.fixes))}
    for key in ("chain", "mentions", "possible_relands", "possible_fixes"):
        data[key] = list(map(vars, data[key]))
    data["possible_revert"] = change.possible_revert and vars(change.possible_revert)
    data["workaround"] = change.workaround and asdict(change.workaround)
    return {key: data[key] for key in data if key not in ("fixes", "names", "reverts", "entry")}


def _change_lines(shown: ShownChange, timeline: bool) -> list[Line]:
    change, underway = shown.change, shown.underway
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
    if underway:
        place = f"in PR {underway.pr}, from" if underway.pr else "on"
        lines.append(line(f"  {'underway':10}{place} {underway.branch}"))
    for fix in change.fixes:
        lacks = Span(f"  {'lacks':10}{short(fix.commit)}  ")
        lines.append(WrappedLine([lacks, Span(f"{fix.subject}  ({fix.relation})")]))
    lines += _possibly_lines([change], "  ")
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
    if underway:
        idle = "wait for its validation"
    elif change.upstream == "unknown":
        idle = "ask again once the cause above is fixed"
    elif change.live and not change.fork.is_held:
        idle = "wait until the base's branch has it"
    return [*lines, line(f"  {'next':10}{change.next or idle}")]


def _possibly_lines(views: Sequence[Change], lead: str) -> list[Line]:
    """The commits that may revert, reland or fix one change, as any of the targets sees it."""
    subjects = {
        f"{lead}{'possibly':10}{words} {short(later.commit)}  ": later.subject
        for change in views
        for words, commits in (
            ("reverted in", filter(None, [change.possible_revert])),
            ("relanded as", change.possible_relands),
            ("fixed in", change.possible_fixes),
        )
        for later in commits
    }
    return [WrappedLine([Span(said, "warning"), Span(text)]) for said, text in subjects.items()]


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


def _alert_lines(alert: Alert, carrier: str) -> list[Line]:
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
