"""A validation or a comparison, for a terminal and for JSON."""

import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from syncer.config.validators import BUILD
from syncer.conv.ir import Dialect
from syncer.conv.kernel import Kernel
from syncer.errors import CheckError, ExternalError, SyncerError
from syncer.fork.advice import advised
from syncer.fork.fork import Fork
from syncer.git.objects import short
from syncer.phrases import count
from syncer.report.matrix import (
    caveats,
    changed_figures,
    changes_by_kernel,
    conclusion,
    matrix,
    resource_summary,
    resource_table,
    set_apart,
    title,
    toolchain_words,
)
from syncer.report.page import Block, Line, Page, Span, TextTable, Tone, WrappedLine, line
from syncer.validate.compare import Comparison, Difference, ResultChange
from syncer.validate.record import to_data
from syncer.validate.results import Result, Status, Validation, Verdict, grouped

_LABEL_WIDTH = 11

_MOST_CAUSES, _CAUSE_CHARACTERS = 3, 300
_TONES: dict[Verdict, Tone] = {Verdict.PASSED: "good", Verdict.FAILED: "bad"}
_IN_FULL, _BY_NAME, _LOG_LINES, _KERNELS = 3, 20, 12, 5
_CHANGE_TONES: dict[ResultChange, Tone] = {
    ResultChange.FIXED: "good",
    ResultChange.REGRESSED: "bad",
    ResultChange.UNKNOWN: "warning",
}


@dataclass(frozen=True)
class Invocation:
    """How `validate` was called, as far as the next command must say it again."""

    fork: Fork | None = None
    selection: Sequence[str] = ()
    """The options that choose cases, which `bisect` takes too."""
    others: Sequence[str] = ()

    def command(self, name: str, *words: str) -> str:
        if self.fork:
            return advised(self.fork, name, *words)
        return shlex.join(["syncer", name, *words])


def _summary(validation: Validation, call: Invocation) -> list[Line]:
    has_failed = validation.verdict is Verdict.FAILED
    checked = list(_checked(validation)) or ["nothing"]
    gaps = validation.causes_of_unjudged[:_MOST_CAUSES] if has_failed else []
    return [
        WrappedLine([Span(conclusion(validation), _TONES.get(validation.verdict, "warning"))]),
        *_labelled("Commit", [f"{short(validation.commit)} ({validation.revision})"]),
        *_labelled("Checked", checked),
        *_labelled("Failed", _failed(validation), "bad"),
        # Any other verdict's conclusion has these already.
        *_labelled("Unknown", gaps, "warning"),
        # A command is never wrapped.
        *map(list, _labelled("Next", _next_steps(validation, call), "strong")),
    ]


def _cause_of(failure: Result) -> str:
    """What like failures share. One broken rule has other registers and lines in each kernel."""
    return " ".join(failure.rules) or failure.detail


def _labelled(label: str, texts: Iterable[str], tone: Tone = "plain") -> Iterator[Line]:
    for text in texts:
        yield WrappedLine([Span(label.ljust(_LABEL_WIDTH), tone), Span(text)])
        label = ""


def _checked(validation: Validation) -> Iterator[str]:
    """For each validator, the cases that reached a verdict."""
    statuses = Status.PASSED, Status.FAILED
    judged = (r for r in validation.results if r.status in statuses and r.validator != BUILD)
    for name, results in grouped(judged, lambda result: result.validator).items():
        yield f"{name}: {_cases(validation, results)}"


def _failed(validation: Validation) -> Iterator[str]:
    failures = (result for result in validation.results if result.is_new_failure)
    causes = grouped(failures, lambda failure: (failure.validator, _cause_of(failure)))
    for (name, _), results in list(causes.items())[:_MOST_CAUSES]:
        which = "" if name == BUILD else f", {_cases(validation, results)}"
        detail = results[0].detail
        such_as = "" if all(result.detail == detail for result in results) else ", such as"
        cut = " ..." if len(detail) > _CAUSE_CHARACTERS else ""
        yield f"{name}{which}{such_as}: {detail[:_CAUSE_CHARACTERS]}{cut}"
    if rest := sum(map(len, list(causes.values())[_MOST_CAUSES:])):
        yield f"and {count(rest, 'more case')}"


def _cases(validation: Validation, results: list[Result]) -> str:
    gpus = validation.gpu_words(result.arch for result in results if result.arch)
    return count(len(results), "case") + (f" on {gpus}" if gpus else "")


def _next_steps(validation: Validation, call: Invocation) -> Iterator[str]:
    revision = [] if validation.revision == "HEAD" else [validation.revision]
    again = call.command("validate", *revision, *call.selection, *call.others)
    facts, fork = validation.toolchain, call.fork
    is_target = fork and not (fork.branch or fork.onto)
    failures = [result for result in validation.results if result.is_new_failure]
    is_of_commit = facts.built_from or not facts.path
    match validation.verdict:
        case Verdict.FAILED:
            if remedy := next(filter(None, (failure.remedy for failure in failures)), None):
                yield remedy
            elif failures[0].validator == BUILD and facts.build_log:
                yield f"less {shlex.quote(facts.build_log)}"
            elif failures[0].reproduce:
                yield failures[0].reproduce
            elif failures[0].url:
                yield f"{failures[0].url}  # has the run's log"
            if is_of_commit and not all(failure.url for failure in failures):
                if is_target and failures[0].validator != BUILD:
                    find_fix = call.command("find-fix", *revision, *call.selection)
                    yield f"{find_fix}  # looks for upstream's fix"
                good = ["--good", "REV"] if is_target else []
                bisect = call.command("bisect", *revision, *good, *call.selection)
                yield f"{bisect}  # finds the commit to blame"
        case Verdict.PENDING:
            yield f"{again}  # later, here or elsewhere, for the result"
        case Verdict.INCOMPLETE:
            yield f"{again}  # once the cause above is fixed. `syncer doctor` may name it"
        case _ if validation.shard:
            yield "syncer report FILE...  # merges the shards' reports"
        case _ if not is_of_commit or validation.is_narrowed:
            whole = call.command("validate", *revision)
            yield f"{whole}  # all that the config asks for, built from this commit"
        case _ if fork and fork.branch:
            yield call.command("propose", *([fork.branch] if revision else []))
        case _ if not is_target:
            yield call.command("propose", "BRANCH")


def validation_page(validation: Validation, call: Invocation, waited: bool = True) -> Page:
    error = _error(validation, waited)
    return Page(to_data(validation), [*_body(validation, call), *_ending(validation)], error)


def comparison_page(comparison: Comparison, call: Invocation) -> Page:
    before, after = comparison.before, comparison.judged
    tally = Counter(difference.change for difference in comparison.differences)
    against = {
        key: value
        for key, value in to_data(before).items()
        if key in ("revision", "commit", "tree", "toolchain", "verdict")
    }
    against["changes"] = list(map(_difference_data, comparison.differences))
    counts = ", ".join(
        f"{tally[c]} {c}" for c in ResultChange if tally[c] or c is not ResultChange.UNKNOWN
    )
    lines = [*_body(after, call), line(), line(f"Against {before.revision}: {counts}", "strong")]
    if before.toolchain.path and not before.toolchain.built_from:
        lines.append(line(f"  That side: {'. '.join(toolchain_words(before))}", "warning"))
    for change, tone in _CHANGE_TONES.items():
        # A failed build would otherwise be repeated for every GPU and validator.
        run = [d for d in comparison.of_kind(change) if _was_run(d.before) or _was_run(d.after)]
        lines += _change_lines(run, Span(f"  {change:10}", tone))
    lines += _resource_lines(comparison)
    error = _error(after, waited=True)
    data = {**to_data(after), "against": against}
    return Page(data, [*lines, *_ending(after)], error)


def sides(difference: Difference) -> str:
    """A case's result on both sides, such as `was passed (gpu), is failed (...)`."""

    def side(result: Result | None) -> str:
        if result is None:
            return "not listed"
        shown = result.level if result.status is Status.PASSED else result.detail
        return f"{result.status} ({shown})" if shown else str(result.status)

    return f"was {side(difference.before)}, is {side(difference.after)}"


def failure_lines(failures: Sequence[Result]) -> list[Line]:
    """Show the first failure of each cause in full, and the next few by name."""
    whole = [alike[0] for alike in grouped(failures, _cause_of).values()][:_IN_FULL]
    lines: list[Line] = []
    for result in whole:
        lines += [line(), [Span(f"{result.status}: ", "bad"), *_name(result)]]
        lines += [line(f"  {result.detail}"), *_log_lines(result.log)]
        facts = {"It ran": result.command, "Reproduce": result.reproduce}
        lines += [line(f"  {label}: {text}") for label, text in facts.items() if text]
        lines += [line(f"  It likely needs {commit}", "strong") for commit in result.likely_needs]
        lines += [line(f"  Next: {result.remedy}")] if result.remedy else []
    if rest := [result for result in failures if all(result is not shown for shown in whole)]:
        lines += [line(), line("Likewise (--json has every log and command):")]
        lines += [[Span("  "), *_name(result)] for result in rest[:_BY_NAME]]
    return lines + _more(rest, _BY_NAME)


def _body(validation: Validation, call: Invocation) -> list[Block]:
    facts, results = validation.toolchain, validation.results
    lines: list[Block] = [*_summary(validation, call), line()]
    if facts.path:
        name, origin = toolchain_words(validation)
        tone: Tone = "plain" if facts.built_from else "warning"
        lines.append(line(f"{'Toolchain':{_LABEL_WIDTH}}{name}"))
        lines.append(WrappedLine([Span(" " * _LABEL_WIDTH), Span(origin, tone)]))
    places = [("Build log", facts.build_log), *dict.fromkeys(("Run", r.url) for r in results)]
    lines += (line(f"{label:{_LABEL_WIDTH}}{place}") for label, place in places if place)
    lines += [line()] if lines[-1] != line() else []
    lines.append(TextTable(matrix(validation)))
    lines += failure_lines([result for result in results if result.is_new_failure])
    broken = {r.detail: r for r in results if r.status is Status.ERROR and r.log}
    lines += failure_lines(list(broken.values())[:_IN_FULL])
    for heading, items in set_apart(validation).items():
        lines += [line(), line(f"{heading}:", "warning")]
        lines += ([Span("  "), *_name(r), Span(f" ({why})")] for r, why in items[:_BY_NAME])
        lines += _more(items, _BY_NAME)
    return lines


def _was_run(result: Result | None) -> bool:
    return result is not None and result.status is not Status.NOT_RUN


def _change_lines(differences: Sequence[Difference], label: Span) -> list[Line]:
    """Many cases that changed in one way on one GPU take one entry."""
    entries: list[tuple[Line, str]] = []
    groups = grouped(differences, lambda difference: (title(difference.result), sides(difference)))
    for (where, words), alike in groups.items():
        if len(alike) <= _IN_FULL:
            entries += ((_name(difference.result), words) for difference in alike)
        else:
            entries.append((line(f"{where}: {len(alike)} cases"), words))
    lines: list[Line] = []
    for name, words in entries[:_BY_NAME]:
        lines += [[label, *name], line(f"{'':12}{words}", "quiet")]
    return lines + _more(entries, _BY_NAME)


def _resource_lines(comparison: Comparison) -> list[Block]:
    if not (heading := resource_summary(comparison)):
        return []
    lines: list[Block] = [line(), line(heading, "strong")]
    kernels = changes_by_kernel(comparison)
    if rows := resource_table(comparison):
        lines += [TextTable([[Span(cell) for cell in row] for row in rows]), line()]
    for result, words in kernels[:_KERNELS]:
        lines += [[Span("  "), *_name(result)], line(f"    {words}")]
    return [*lines, *_more(kernels, _KERNELS)]


def _ending(validation: Validation) -> list[Line]:
    notes: list[Line] = [WrappedLine([Span(note)]) for note in caveats(validation)]
    return [line(), *notes] if notes else []


def _error(validation: Validation, waited: bool) -> SyncerError | None:
    verdict = validation.verdict
    stages = {result.pending for result in validation.results if result.pending}
    if verdict is Verdict.PASSED or (
        verdict is Verdict.PENDING and not waited and stages == {"running"}
    ):
        return None
    if validation.outage and verdict is not Verdict.FAILED:
        return ExternalError(conclusion(validation))
    advice = (
        " Run the command again once that is so, or pass --local." if "waiting" in stages else ""
    )
    return CheckError(conclusion(validation) + (advice if verdict is Verdict.PENDING else ""))


def _name(result: Result) -> Line:
    case = "" if result.case == result.validator else f": {result.case}"
    return [Span(title(result)), Span(case, "quiet")]


def _log_lines(log: str) -> list[Line]:
    # The frames of a stack trace would push LLVM's own message out of sight.
    rows = [row for row in log.splitlines() if row.strip() and not row.lstrip().startswith("#")]
    return [line(f"  | {row[:300]}", "quiet") for row in rows[-_LOG_LINES:]]


def _more(items: Sequence[object], shown: int) -> list[Line]:
    return [line(f"  and {len(items) - shown} more")] if len(items) > shown else []


def _difference_data(difference: Difference) -> dict[str, object]:
    result = difference.result
    return {
        "validator": result.validator,
        "arch": result.arch,
        "case": result.case,
        "change": difference.change,
        "before": difference.before and difference.before.status,
        "after": difference.after and difference.after.status,
        "before_level": difference.before and difference.before.level,
        "after_level": difference.after and difference.after.level,
        "resources": changed_figures(difference),
    }


def kernel_page(kernel: Kernel, dialect: Dialect) -> Page:
    """The LLVM IR of a built-in kernel, with the sizes of its launch."""
    sizes = {"workgroups": kernel.workgroups, "workgroup_size": kernel.workgroup_size}
    return source_page(kernel.gpu, str(kernel.case), kernel.source(dialect), **sizes)


def source_page(gpu: str, case: str, source: str, **sizes: int) -> Page:
    """The source that a validator compiles for one case."""
    data: dict[str, object] = {"arch": gpu, "case": case, **sizes, "ir": source}
    return Page(data, [line(row) for row in source.splitlines()])
