"""A validation as JUnit XML, with a suite for each validator and GPU."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import IO
from xml.etree.ElementTree import Element, SubElement, tostring
from xml.sax.saxutils import quoteattr

from syncer.markup import escape_controls
from syncer.validate.results import Result, Status, Validation


def write_junit(validation: Validation, file: IO[str], objection: str | None) -> None:
    """An `objection` becomes a test too, so that a run that was not a pass never looks green."""
    suites: dict[str, list[Result]] = defaultdict(list)
    for result in validation.results:
        suites[".".join(filter(None, (result.validator, result.arch)))].append(result)
    if objection and not any(result.is_new_failure for result in validation.results):
        suites["syncer"].append(Result("syncer", None, "verdict", Status.ERROR, detail=objection))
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
    return (
        "\n".join(map(escape_controls, text.splitlines()))
        .replace("\ufffe", "")
        .replace("\uffff", "")
    )
