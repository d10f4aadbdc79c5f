"""A validation as the files that `validate` and `report` write: JSON, Markdown and JUnit XML."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO
from xml.etree.ElementTree import Element, SubElement, tostring
from xml.sax.saxutils import quoteattr

from syncer.files import opened
from syncer.git.objects import short
from syncer.markup import block, code, escape_controls, link, prose, table
from syncer.report.matrix import (
    caveats,
    changes_by_kernel,
    conclusion,
    matrix,
    resource_summary,
    resource_table,
    set_apart,
    title,
    toolchain_words,
)
from syncer.report.page import Page
from syncer.report.validation import sides
from syncer.validate.compare import Comparison, ResultChange
from syncer.validate.results import Result, Status, Validation, Verdict, grouped


@dataclass(frozen=True)
class ReportFiles:
    """The files that a validation's report is also written to."""

    report: Path | None
    markdown: Path | None
    junit: Path | None

    def write(
        self, page: Page, validation: Validation, comparison: Comparison | None = None
    ) -> None:
        if self.report:
            with opened(self.report, "w") as file:
                json.dump(page.json, file, indent=1)
        if self.markdown:
            with opened(self.markdown, "w") as file:
                file.write(validation_markdown(validation, comparison))
        if self.junit:
            passed = not page.error and validation.verdict is Verdict.PASSED
            objection = None if passed else str(page.error or conclusion(validation))
            with opened(self.junit, "w") as file:
                write_junit(validation, file, objection)


_IN_FULL, _BY_NAME, _LOG_CHARACTERS, _NAME_CHARACTERS = 5, 15, 1500, 600


def validation_markdown(validation: Validation, comparison: Comparison | None = None) -> str:
    results = validation.results
    facts = [f"Commit {code(short(validation.commit))}, tree {code(short(validation.tree))}."]
    if validation.toolchain.path:
        # Without its path, which means nothing to a reader elsewhere.
        version = validation.toolchain.version or "of unknown version"
        facts += [prose(f"LLVM {version}. {toolchain_words(validation)[1]}")]
    runs = {result.url: result.validator.partition("/")[0] for result in results if result.url}
    facts += [f"Run: {link(prose(name), url)}." for url, name in runs.items()]
    parts = [
        f"**{prose(conclusion(validation)[:2000])}**",
        table([[prose(cell.text) for cell in row] for row in matrix(validation)]),
        "\n".join(f"- {fact}" for fact in (*facts, *map(prose, caveats(validation)))),
    ]
    failures = [result for result in results if result.is_new_failure]
    parts += map(_failure, failures[:_IN_FULL])
    parts += _list("More failures", [(result, result.detail) for result in failures[_IN_FULL:]])
    for heading, items in set_apart(validation).items():
        parts += _list(heading, items)
    if comparison:
        counts = ", ".join(f"{len(comparison.of_kind(change))} {change}" for change in ResultChange)
        parts.append(f"**Against {code(comparison.before.revision)}:** {counts}.")
        for change in (ResultChange.FIXED, ResultChange.REGRESSED, ResultChange.UNKNOWN):
            parts += _list(
                change.title(), [(d.result, sides(d)) for d in comparison.of_kind(change)]
            )
        parts += filter(None, [resource_summary(comparison)])
        if rows := resource_table(comparison):
            parts += [table(rows), *_list("By kernel", changes_by_kernel(comparison))]
    return "\n\n".join(parts) + "\n"


def _failure(result: Result) -> str:
    parts = [f"**Failed:** {_name(result)}: {prose(result.detail[:_NAME_CHARACTERS])}"]
    if result.remedy:
        parts += (f"It likely needs {prose(commit)}." for commit in result.likely_needs)
        parts.append(block(result.remedy))
    if result.reproduce:
        parts.append(block(result.reproduce))
    if result.log:
        log = block(result.log[-_LOG_CHARACTERS:])
        parts.append(f"<details><summary>The end of its log</summary>\n\n{log}\n\n</details>")
    return "\n\n".join(parts)


def _list(heading: str, items: Sequence[tuple[Result, str]]) -> list[str]:
    rows = [f"- {_name(result)}: {prose(words[:300])}" for result, words in items[:_BY_NAME]]
    if len(items) > _BY_NAME:
        rows.append(f"- and {len(items) - _BY_NAME} more, which the JSON report lists")
    return [f"{heading}:", "\n".join(rows)] if rows else []


def _name(result: Result) -> str:
    case = "" if result.case == result.validator else f", {code(result.case[:_NAME_CHARACTERS])}"
    return prose(title(result)) + case


def write_junit(validation: Validation, file: IO[str], objection: str | None) -> None:
    """Write JUnit XML. An `objection` is a test too, so that only a pass ever looks green."""
    suites = grouped(validation.results, lambda r: ".".join(filter(None, (r.validator, r.arch))))
    if objection and not any(result.is_new_failure for result in validation.results):
        verdict = Result("syncer", None, "verdict", Status.ERROR, detail=objection)
        suites.setdefault("syncer", []).append(verdict)
    everything = [result for results in suites.values() for result in results]
    file.write(f'<?xml version="1.0" encoding="UTF-8"?>\n<testsuites {_counts(everything)}>\n')
    for name, results in suites.items():
        file.write(f"<testsuite name={quoteattr(_text(name))} {_counts(results)}>\n")
        file.writelines(f"{tostring(_test(name, result), 'unicode')}\n" for result in results)
        file.write("</testsuite>\n")
    file.write("</testsuites>\n")


def _outcome(result: Result) -> str | None:
    if result.is_new_failure:
        return "failure"
    if result.is_unjudged and not result.optional:
        return "error"
    is_pass = result.status is Status.PASSED and not result.counts_as_unchecked
    return None if is_pass else "skipped"


def _counts(results: Sequence[Result]) -> str:
    tally = Counter(map(_outcome, results))
    return (
        f'tests="{len(results)}" failures="{tally["failure"]}" errors="{tally["error"]}" '
        f'skipped="{tally["skipped"]}"'
    )


def _test(suite: str, result: Result) -> Element:
    test = Element("testcase", classname=_text(suite), name=_text(result.case))
    if result.level:
        properties = SubElement(test, "properties")
        SubElement(properties, "property", name="level", value=result.level)
        for name, reason in (("held_back", result.held_back), ("unchecked", result.unchecked)):
            if reason:
                SubElement(properties, "property", name=name, value=_text(reason))
    if outcome := _outcome(result):
        message = f"known failure: {result.known}" if result.known else result.detail
        message = f"inherited failure: {message}" if result.inherited else message
        message = f"unchecked: {result.unchecked}" if result.counts_as_unchecked else message
        body = "\n\n".join(filter(None, (result.log, result.reproduce, result.url)))
        SubElement(test, outcome, message=_text(message)).text = _text(body)
    return test


def _text(text: str) -> str:
    """XML cannot hold most control characters, even escaped."""
    escaped = "\n".join(map(escape_controls, text.splitlines()))
    return escaped.replace("\ufffe", "").replace("\uffff", "")
