"""What `run` did: for a terminal, a job's summary and a step's outputs."""

import json
from collections.abc import Sequence
from dataclasses import asdict

from syncer import markup
from syncer.errors import CheckError, ConflictError, ExternalError, RefusedError, SyncerError
from syncer.git.objects import short
from syncer.phrases import count, listing
from syncer.report.page import Line, Page, Span, Tone, line, quoted_lines
from syncer.report.tracking import WAITING, attention_lines
from syncer.schedule.notices import blocker_markdown
from syncer.schedule.outcome import Attention, BranchOutcome, ScheduledRun
from syncer.validate.record import result_data

_TONES: dict[str, Tone] = {"attention": "bad", "error": "bad", "queued": "quiet", "closed": "quiet"}
_LISTED, _IN_FULL, _QUEUED = 200, 20, 5


def run_page(run: ScheduledRun) -> Page:
    data: dict[str, object] = {
        "mode": run.mode,
        "branches": list(map(_outcome_data, run.outcomes)),
        "target": run.target and _outcome_data(run.target),
        "asides": list(map(asdict, run.skipped)),
        "attention": list(map(asdict, run.attention)),
    }
    lines = attention_lines(run.attention)
    queued = [outcome for outcome in run.outcomes if outcome.state == "queued"]
    unlisted = {outcome.branch for outcome in queued[_QUEUED:]}
    shown = (outcome for outcome in run.everything if outcome.branch not in unlisted)
    lines += (row for outcome in shown for row in _outcome_lines(outcome))
    if unlisted:
        lines.append(line(f"{'queued':11}and {len(unlisted)} more, which --json lists", "quiet"))
    lines += (
        line(f"{'skipped':11}{skipped.ref}: {skipped.reason}", "quiet") for skipped in run.skipped
    )
    if not (run.error or any(outcome.writes for outcome in run.everything)):
        lines.append(line("Nothing was written." if run.outcomes else "There is nothing to pick."))
    return Page(data, lines, run.error or _error(run))


def run_markdown(run: ScheduledRun) -> str:
    if run.error:
        return f"## syncer\n\nThe run stopped:\n\n{markup.block(str(run.error)[:4000])}\n"
    rows = [["branch", "state", "", "this run"]]
    for outcome in run.outcomes[:_LISTED]:
        state = markup.link(outcome.state, outcome.url or "")
        words = (_words(outcome)[:300], ", ".join(outcome.writes))
        rows.append([markup.code(outcome.branch), state, *map(markup.prose, words)])
    parts = ["## syncer", *_attention_markdown(run.attention)]
    parts.append(markup.table(rows) if run.outcomes else "There is nothing to pick.")
    if run.outcomes[_LISTED:]:
        parts.append(f"And {len(run.outcomes) - _LISTED} more, which the JSON report lists.")
    for outcome in [o for o in run.everything if o.blocker or o.error][:_IN_FULL]:
        parts.append(f"### {markup.code(outcome.branch)}")
        parts += [blocker_markdown(outcome.blocker)] if outcome.blocker else []
        parts += [markup.block(str(outcome.error)[:4000])] if outcome.error else []
    skipped = (
        f"- {markup.code(a.ref)}: {markup.prose(a.reason[:300])}" for a in run.skipped[:_LISTED]
    )
    parts += ["### Left for a person", "\n".join(skipped)] if run.skipped else []
    return "\n\n".join(parts) + "\n"


def _attention_markdown(items: Sequence[Attention]) -> list[str]:
    rows = [
        [
            item.kind,
            markup.link(markup.code(item.branch), item.url or ""),
            markup.prose(item.summary[:400]),
            markup.code(item.next),
        ]
        for item in items[:_LISTED]
    ]
    table = markup.table([["", "branch", "what waits", "next"], *rows])
    return [f"### {WAITING}", table, "### This run"] if items else []


def run_outputs(run: ScheduledRun) -> str:
    """Write a workflow step's outputs. Each is JSON on one line, with none of upstream's text."""
    outcomes = run.everything
    values = {
        "changed": any(outcome.writes for outcome in outcomes),
        "branches": [outcome.branch for outcome in outcomes if outcome.commit],
        "pull-requests": [outcome.pr for outcome in outcomes if outcome.pr],
        "attention": [outcome.branch for outcome in outcomes if outcome.blocker or outcome.error],
    }
    return "".join(f"{name}={json.dumps(value)}\n" for name, value in values.items())


def _words(outcome: BranchOutcome) -> str:
    if outcome.error:
        return str(outcome.error).partition("\n")[0]
    return outcome.blocker.summary if outcome.blocker else outcome.detail


def _outcome_lines(outcome: BranchOutcome) -> list[Line]:
    state = Span(f"{outcome.state:11}", _TONES.get(outcome.state, "good"))
    rows = quoted_lines(str(outcome.error)) if outcome.error else []
    if blocker := outcome.blocker:
        rows.append(f"Cause: {blocker.summary}")
        rows += [f"Files: {listing(blocker.files, 10)}"] if blocker.files else []
        if blocker.prerequisites:
            rows.append(f"Needs: {listing((short(p.commit) for p in blocker.prerequisites), 10)}")
        rows += (f"Reproduce: {r.reproduce}" for r in blocker.failures[:3] if r.reproduce)
        rows.append(f"Next: {blocker.command}")
        rows += [f"Then: {blocker.afterwards}"] if blocker.afterwards else []
    elif outcome.detail:
        rows.append(outcome.detail[0].upper() + outcome.detail[1:])
    rows += [f"This run {listing(outcome.writes, 10)}."] if outcome.writes else []
    heading = [
        state,
        Span(outcome.branch),
        Span(f"  {outcome.url}" if outcome.url else "", "quiet"),
    ]
    return [heading, *(line(f"{'':11}{row}") for row in rows)]


def _outcome_data(outcome: BranchOutcome) -> dict[str, object]:
    blocker = outcome.blocker
    return {
        **{
            name: getattr(outcome, name)
            for name in ("branch", "target", "refs", "state", "commit", "pr", "url")
        },
        "verdict": outcome.verdict,
        "detail": _words(outcome),
        "writes": outcome.writes,
        "error": outcome.error and str(outcome.error),
        "trouble": blocker
        and {
            "kind": blocker.kind,
            "command": blocker.command,
            "afterwards": blocker.afterwards,
            "files": blocker.files,
            "prerequisites": list(map(asdict, blocker.prerequisites)),
            "failures": list(map(result_data, blocker.failures)),
        },
    }


def _error(run: ScheduledRun) -> SyncerError | None:
    if broken := [outcome for outcome in run.everything if outcome.error]:
        first = broken[0].error or ExternalError()
        kind = type(first) if first.status != ExternalError.status else ExternalError
        return kind(f"{listing(outcome.branch for outcome in broken)}: {first}")
    if run.target:
        return CheckError(f"Nothing can be built here. Fix the machine or {run.target.branch}.")
    kinds = {
        "failed": CheckError,
        "conflict": ConflictError,
        "reverted": RefusedError,
        "refused": RefusedError,
    }
    troubles = [outcome.blocker for outcome in run.outcomes if outcome.blocker]
    for name, kind in kinds.items():
        if any(blocker.kind == name for blocker in troubles):
            return kind(f"A person is needed for {count(len(troubles), 'change')}.")
    return None
