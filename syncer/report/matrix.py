"""The GPU-by-operation matrix, and the sentences that every form of a report shares."""

from collections import Counter, defaultdict

from syncer.phrases import count, listing
from syncer.report.page import Span, Tone
from syncer.validate.cases.case import Operation
from syncer.validate.results import Level, Result, Status, Validation, Verdict

_NO_GPU = "any"
_WORDS: dict[str, Tone] = {
    "failed": "bad",
    "error": "warning",
    "not run": "warning",
    "pending": "warning",
    "passed": "good",
    "known": "quiet",
    "n/a": "quiet",
}


def matrix(validation: Validation) -> list[list[Span]]:
    """A heading, then a row for each GPU. A check that is no convolution has its own column."""
    cells: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for result in validation.results:
        cells[result.arch or _NO_GPU, result.operation or result.validator][_word(result)] += 1
    names = dict.fromkeys(column for _, column in cells)
    columns = list(dict.fromkeys([*(str(op) for op in Operation if op in names), *names]))
    rows = [[Span(name, "strong") for name in ("GPU", *columns, "level")]]
    for gpu in dict.fromkeys([*validation.gpus, *(row for row, _ in cells)]):
        level = validation.levels.get(gpu)
        is_low = gpu in validation.gpus and (not level or level.rank < validation.required.rank)
        tallies = (_cell(cells.get((gpu, column))) for column in columns)
        rows.append([Span(gpu), *tallies, Span(level or "-", "warning" if is_low else "plain")])
    return rows


def title(result: Result) -> str:
    where = f" on {result.arch}" if result.arch else ""
    return f"{result.validator}{where}"


def toolchain_words(validation: Validation) -> tuple[str, str]:
    """What it is, and whether it is the commit's."""
    facts = validation.toolchain
    name = f"LLVM {facts.version}, {facts.path}" if facts.version else facts.path or "none"
    built = "Built from this commit" if facts.built_from else "Not built from this commit"
    return name, f"{built}: {facts.evidence}."


def conclusion(validation: Validation) -> str:
    results = validation.results
    match validation.verdict:
        case Verdict.FAILED:
            failed = [result for result in results if result.is_new_failure]
            places = listing(dict.fromkeys(r.arch or r.validator for r in failed), 10)
            return f"Validation failed: {count(len(failed), 'case')}, on {places}."
        case Verdict.INCOMPLETE:
            gaps = validation.gaps
            more = f" And {len(gaps) - 5} more." if len(gaps) > 5 else ""
            return f"Validation is incomplete. {'. '.join(gaps[:5])}.{more}"
        case Verdict.PENDING:
            waits = (f"{result.validator}: {result.detail}" for result in results if result.pending)
            return f"Validation is pending. {'. '.join(waits)}."
    levels = Counter(filter(None, validation.levels.values()))
    reached = " and ".join(f"{count(n, 'GPU')} at level {level}" for level, n in levels.items())
    unrun = ": nothing was executed" if set(levels) == {Level.COMPILED} else ""
    subject = f"Shard {validation.shard} passed" if validation.shard else "Passed"
    return f"{subject} on {reached}{unrun}." if reached else f"{subject}."


def caveats(validation: Validation) -> list[str]:
    """What the report does not speak for."""
    notes = []
    if validation.toolchain.path and not validation.toolchain.built_from:
        notes.append(f"This speaks of the toolchain only, not of {validation.revision}.")
    if validation.left_out:
        notes.append(f"The config also asks for {listing(validation.left_out)}, left out here.")
    if others := [gpu for gpu in validation.supported if gpu not in validation.gpus]:
        notes.append(f"Not tried on {listing(others, 10)}.")
    return notes


def _word(result: Result) -> str:
    if result.pending:
        return "pending"
    if result.status is Status.FAILED and result.known:
        return "known"
    return "n/a" if result.status is Status.NOT_APPLICABLE else result.status.replace("-", " ")


def _cell(tally: Counter[str] | None) -> Span:
    if not tally:
        return Span("-", "quiet")
    words = [word for word in _WORDS if tally[word]]
    return Span(", ".join(f"{tally[word]} {word}" for word in words), _WORDS[words[0]])
