"""The GPU-by-operation matrix, and the sentences that every form of a report shares."""

from collections import Counter, defaultdict
from dataclasses import asdict

from syncer.config.validators import BUILD
from syncer.conv.cases.case import Operation
from syncer.phrases import count, listing
from syncer.report.page import Span, Tone
from syncer.validate.compare import Comparison, Difference
from syncer.validate.results import (
    NO_DECODER,
    Level,
    Result,
    Status,
    Validation,
    Verdict,
    changed_kernels,
    changed_kernels_words,
    grouped,
)

_NO_GPU = "any"
_AT_LEVEL = {Level.GPU: "on the GPU", Level.EMULATED: "emulated", Level.COMPILED: "only compiled"}
_MOST_REASONS = 5
_WORDS: dict[str, Tone] = {
    "failed": "bad",
    "error": "warning",
    "not run": "warning",
    "pending": "warning",
    "unchecked": "warning",
    "passed": "good",
    **dict.fromkeys(_AT_LEVEL.values(), "good"),
    "inherited": "warning",
    "known": "quiet",
    "n/a": "quiet",
}


def set_apart(validation: Validation) -> dict[str, list[tuple[Result, str]]]:
    """By heading, the failures that do not count and the passes that were expected to fail."""
    results = validation.results
    known = [result for result in results if result.known]
    groups = {
        "Inherited failures, the same without the branch's commits": [
            (result, result.detail) for result in results if result.inherited
        ],
        "Known failures": [(r, str(r.known)) for r in known if r.status is Status.FAILED],
        "Listed as known failures, but they pass now": [
            (r, str(r.known)) for r in known if r.status is Status.PASSED
        ],
    }
    return {heading: items for heading, items in groups.items() if items}


def matrix(validation: Validation) -> list[list[Span]]:
    """A heading, then a row for each GPU. A check that is no convolution has its own column."""
    cells: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    reached = {(result.arch, result.level) for result in validation.results if result.level}
    levels_on = Counter(gpu for gpu, _ in reached)
    for result in validation.results:
        word = _word(result, by_level=levels_on[result.arch] > 1)
        cells[result.arch or _NO_GPU, result.operation or result.validator][word] += 1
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
    """The toolchain's name, and a sentence on whether it was built from the commit."""
    facts = validation.toolchain
    name = f"LLVM {facts.version}, {facts.path}" if facts.version else facts.path or "none"
    built = "Built from this commit" if facts.built_from else "Not built from this commit"
    return name, f"{built}: {facts.evidence}."


def conclusion(validation: Validation) -> str:
    results = validation.results
    match validation.verdict:
        case Verdict.FAILED:
            failed = [result for result in results if result.is_new_failure]
            if [result.validator for result in failed] == [BUILD]:
                return "Validation failed: it does not build."
            places = validation.gpu_words(r.arch or r.validator for r in failed)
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
    is_unrun = all(result.level in (None, Level.COMPILED) for result in results)
    unrun = ": nothing was executed" if is_unrun else ""
    subject = f"Shard {validation.shard} passed" if validation.shard else "Passed"
    passed = f"{subject} on {reached}{unrun}." if reached else f"{subject}."
    if unchecked := sum(result.counts_as_unchecked for result in results):
        return f"{passed} Waits and hazards are unchecked in {count(unchecked, 'case')}."
    return passed


def caveats(validation: Validation) -> list[str]:
    """What the report does not speak for."""
    notes = [*_held_back(validation), *_partly_checked(validation), *_unchecked(validation)]
    if compared := changed_kernels(validation.results):
        notes.insert(0, changed_kernels_words(*compared))
    if validation.allows_less:
        notes += (f"{words}." for words in validation.kernels_checked_less)
    notes += _decoders(validation)
    if validation.verdict is not Verdict.PENDING:
        absent = (result for result in validation.results if result.could_not_be_built)
        notes += (f"{r.validator} was not run here: {r.detail}." for r in absent)
    ran = {result.validator for result in validation.results}
    if idle := [name for name, own in validation.case_lists.items() if not (own or name in ran)]:
        notes.append(f"{listing(idle)} had nothing to run for this commit.")
    if validation.only_own_kernels and any(validation.levels.values()):
        notes.append(
            "Only syncer's own kernels ran, so a pass says nothing about the kernel that your "
            "compiler makes of a case. For that, add --validator mlir, iree, triton or rocmlir."
        )
    if validation.toolchain.path and not validation.toolchain.built_from:
        notes.append(f"This speaks of the toolchain only, not of {validation.revision}.")
    if validation.left_out:
        notes.append(f"The config also asks for {listing(validation.left_out, 15)}, left out here.")
    if others := [gpu for gpu in validation.supported if gpu not in validation.gpus]:
        names = listing(others) if len(others) <= 3 else f"the config's other {len(others)} GPUs"
        notes.append(f"Not tried on {names}.")
    return notes


def _unchecked(validation: Validation) -> list[str]:
    groups: dict[str, list[str]] = defaultdict(list)
    for item in validation.unchecked:
        is_test = item.kind == "test"
        heading = "Not checked" if is_test else "Changed, but built by no validator"
        heading += f" ({item.reason})" if item.reason else ""
        groups[heading].append(item.path)
    notes = [f"{heading}: {listing(paths, 10)}." for heading, paths in groups.items()]
    if rest := sum(map(len, list(groups.values())[_MOST_REASONS:])):
        notes[_MOST_REASONS:] = [f"The JSON report lists {count(rest, 'more test')} not run."]
    return notes


def _held_back(validation: Validation) -> list[str]:
    held = (r for r in validation.results if r.held_back and r.status is Status.PASSED)
    groups = grouped(held, lambda result: (result.validator, result.level, result.held_back))
    notes = [
        f"{count(len(results), 'case')} of {name} stayed at level {level} on "
        f"{validation.gpu_words(str(result.arch) for result in results)}: {reason}."
        for (name, level, reason), results in groups.items()
    ]
    if rest := sum(map(len, list(groups.values())[_MOST_REASONS:])):
        notes[_MOST_REASONS:] = [f"So did {rest} more, for reasons that the JSON report gives."]
    return notes


def _decoders(validation: Validation) -> list[str]:
    """Which disassembler read the kernels' machine code, and where none did."""
    by_decoder = grouped((r for r in validation.results if r.decoder), lambda r: str(r.decoder))
    undecoded = by_decoder.pop(NO_DECODER, None)
    notes = [f"The machine code was decoded by {listing(by_decoder)}."] if by_decoder else []
    if undecoded:
        where = validation.gpu_words(str(result.arch) for result in undecoded)
        notes.append(f"Encodings were not checked on {where}: only the assembly was read.")
    return notes


def _partly_checked(validation: Validation) -> list[str]:
    """A note on the passes with unchecked waits or hazards that `_held_back` does not name."""
    results = [r for r in validation.results if r.unchecked and r.unchecked != r.held_back]
    if not results:
        return []
    gpus = validation.gpu_words(str(result.arch) for result in results)
    return [f"Unchecked in {count(len(results), 'case')} on {gpus}: {results[0].unchecked}."]


def _word(result: Result, by_level: bool) -> str:
    """The word under which a cell counts a result. With `by_level`, a pass goes by its level."""
    if result.counts_as_unchecked:
        return "unchecked"
    if by_level and result.level and result.status is Status.PASSED:
        return _AT_LEVEL[result.level]
    if result.pending:
        return "pending"
    if result.inherited:
        return "inherited"
    if result.status is Status.FAILED and result.known:
        return "known"
    return "n/a" if result.status is Status.NOT_APPLICABLE else result.status.replace("-", " ")


def _cell(tally: Counter[str] | None) -> Span:
    if not tally:
        return Span("-", "quiet")
    words = [word for word in _WORDS if tally[word]]
    return Span(", ".join(f"{tally[word]} {word}" for word in words), _WORDS[words[0]])


_RESOURCES = {
    "vgpr_spills": "VGPR spills",
    "sgpr_spills": "SGPR spills",
    "scratch_bytes": "scratch bytes",
    "vgprs": "VGPRs",
    "agprs": "AGPRs",
    "sgprs": "SGPRs",
    "code_bytes": "code bytes",
}
"""From the most telling to the least."""


def changed_figures(difference: Difference) -> dict[str, dict[str, int]]:
    if not (figures := _figures(difference)):
        return {}
    old, new = figures
    return {
        name: {"before": old[name], "after": new[name]}
        for name in _RESOURCES
        if old[name] != new[name]
    }


def resource_summary(comparison: Comparison) -> str | None:
    if not (measured := list(filter(_figures, comparison.differences))):
        return None
    changed = sum(bool(changed_figures(difference)) for difference in measured)
    return f"Registers, spills or size changed in {changed} of {count(len(measured), 'kernel')}."


def resource_table(comparison: Comparison) -> list[list[str]]:
    """A heading, and a row for each figure that changed. Empty if none did."""
    pairs, rows = list(filter(None, map(_figures, comparison.differences))), []
    for name, words in _RESOURCES.items():
        values = [(old[name], new[name]) for old, new in pairs]
        rose, fell = sum(a < b for a, b in values), sum(a > b for a, b in values)
        if rose or fell:
            totals = map(sum, zip(*values, strict=True))
            rows.append([words, *map(str, (rose, fell, *totals))])
    return [["", "rose in", "fell in", "sum before", "sum after"], *rows] if rows else []


def changes_by_kernel(comparison: Comparison) -> list[tuple[Result, str]]:
    """Each kernel whose figures changed, and how. Those whose spills grew most come first."""

    def growth(difference: Difference) -> list[int]:
        changes = changed_figures(difference)
        return [
            changes[n]["after"] - changes[n]["before"] if n in changes else 0 for n in _RESOURCES
        ]

    changed = sorted(filter(changed_figures, comparison.differences), key=growth, reverse=True)
    return [(difference.result, _in_words(difference)) for difference in changed]


def _in_words(difference: Difference) -> str:
    changes = changed_figures(difference).items()
    return ", ".join(f"{_RESOURCES[name]} {c['before']} to {c['after']}" for name, c in changes)


def _figures(difference: Difference) -> tuple[dict[str, int], dict[str, int]] | None:
    old, new = (side and side.resources for side in (difference.before, difference.after))
    return (asdict(old), asdict(new)) if old and new else None
