"""Validation results."""

from syncer.errors import CheckError
from syncer.git.objects import short
from syncer.phrases import count, listing
from syncer.report.page import Line, Page, Span, Tone, line
from syncer.validate.results import Result, Status, Validation, Verdict

_TONES: dict[Status, Tone] = {Status.PASSED: "good", Status.FAILED: "bad", Status.ERROR: "warning"}
_LOG_LINES = 12


def validation_page(validation: Validation) -> Page:
    toolchain, origin = validation.toolchain, validation.provenance
    data: dict[str, object] = {
        "verdict": validation.verdict,
        "commit": validation.commit,
        "tree": validation.tree,
        "required": validation.required,
        "toolchain": {
            "path": str(toolchain.path),
            "version": toolchain.version,
            "built_from": origin.built_from,
            "evidence": origin.evidence,
        },
        "results": [vars(result) for result in validation.results],
    }
    built = "Built from this commit" if origin.built_from else "Not built from this commit"
    lines = [
        line(f"Commit     {short(validation.commit)} ({validation.revision})"),
        line(f"Toolchain  LLVM {toolchain.version or 'of unknown version'}, {toolchain.path}"),
        line(
            f"           {built}: {origin.evidence}.", "plain" if origin.built_from else "warning"
        ),
    ]
    for case in dict.fromkeys(result.case for result in validation.results):
        lines += [line(), line(case, "quiet")]
        results = [result for result in validation.results if result.case == case]
        lines += map(_result_line, results)
        lines += _first_log(results)
    if validation.verdict is not Verdict.PASSED:
        return Page(data, lines, CheckError(_shortfall(validation)))
    gpus = count(len({result.arch for result in validation.results}), "GPU")
    lines += [line(), line(f"Passed on {gpus} at level compiled: nothing was executed.", "good")]
    if not origin.built_from:
        lines.append(line(f"This speaks of the toolchain only, not of {validation.revision}."))
    return Page(data, lines)


def _result_line(result: Result) -> Line:
    return [
        Span(f"  {result.arch:9}"),
        Span(f"{result.status:8}", _TONES[result.status]),
        Span(f"{result.level or '-':10}"),
        Span(result.detail, "quiet"),
    ]


def _first_log(results: list[Result]) -> list[Line]:
    for result in results:
        if result.log:
            # LLVM's own message comes first, and a long stack trace after it.
            rows = [row for row in result.log.splitlines() if not row.lstrip().startswith("#")]
            quoted = (line(f"  | {row}", "quiet") for row in rows[:_LOG_LINES])
            return [line(), line(f"From {result.arch} (--json has each GPU's log):"), *quoted]
    return []


def _shortfall(validation: Validation) -> str:
    if validation.verdict is Verdict.FAILED:
        failed = (result.arch for result in validation.results if result.status is Status.FAILED)
        return f"Validation failed on {listing(failed, 10)}."
    gpus = listing((result.arch for result in validation.shortfalls), 10)
    if all(result.status is Status.PASSED for result in validation.results):
        advice = "The built-in validator only compiles."
    else:
        advice = "Pass a --toolchain that can compile for every GPU."
    return f"Validation is incomplete: {gpus} did not reach level {validation.required}. {advice}"
