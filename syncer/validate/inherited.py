"""Which failures are excused: those that the config knows of, and those that the target has too.

The target's results also show whether a case is checked less than before, or has other code.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from fnmatch import translate
from functools import lru_cache

from syncer.config.validators import BUILD, KnownFailureTable
from syncer.conv.cases.line import parse_line, parse_name
from syncer.errors import UsageError
from syncer.validate.results import Level, Result, Status
from syncer.validate.validator import Job, Validator

_LOOKS_LIKE_A_CONVOLUTION = re.compile(r"(conv\w*\s+-|--operation\s)[^*]*", re.IGNORECASE)

_parse_name = lru_cache(maxsize=1)(parse_name)


class KnownFailures:
    """The config's known failures."""

    def __init__(self, tables: Sequence[KnownFailureTable]) -> None:
        self._entries = [_KnownFailure(table) for table in tables]

    def mark(self, results: Iterable[Result]) -> Iterator[Result]:
        """Give results their reasons. Passes get them too, so that a stale entry shows."""
        for result in results:
            judged = result.status in (Status.FAILED, Status.PASSED) and result.validator != BUILD
            reason = next(
                (e.table.reason for e in self._entries if judged and e.fits(result)), None
            )
            yield result if reason == result.known else replace(result, known=reason)


class _KnownFailure:
    """One entry, and the results that it matches."""

    def __init__(self, table: KnownFailureTable) -> None:
        self.table = table
        # Only `*` is special: brackets and question marks are common in the names of tests.
        self._name = re.compile(translate(re.sub(r"[\[?]", r"[\g<0>]", table.case)))
        try:
            self._cases = frozenset(
                replace(case, forms=(form,)) if form else case
                for case in parse_line(table.case)
                for form in case.forms or [None]
            )
        except ValueError as error:
            if _LOOKS_LIKE_A_CONVOLUTION.fullmatch(table.case):
                raise UsageError(
                    f"The known failure '{table.case}' is not a whole case: {error}. "
                    "Complete it, or write * for the rest."
                ) from None
            self._cases = frozenset()

    def fits(self, result: Result) -> bool:
        table = self.table
        if table.gpus and result.arch not in table.gpus:
            return False
        if table.validator and table.validator not in result.validator.split("/"):
            return False
        if table.level and not _is_at(result, Level(table.level)):
            return False
        if self._cases and result.operation and (case := _parse_name(result.case)):
            return case in self._cases or case.shape in self._cases
        return bool(self._name.match(result.case))


def _is_at(result: Result, level: Level) -> bool:
    """Whether a result bears on a failure at this level. A pass does only if it got as far."""
    if result.status is Status.PASSED:
        return result.level is not None and result.level.rank >= level.rank
    return result.failed_at in (None, level)


# What differs between two runs of one failure: scratch files, addresses, the compiler's own lines.
_INCIDENTAL = re.compile(r"\S*/syncer-\w+/|\b0x[0-9a-f]{9,}\b|(?<=\.cpp:)\d+|(?<=\.h:)\d+")
_SIGN = re.compile(r"error: |LLVM ERROR|Assertion|Running pass |Bad machine code")
_LONGEST_ERROR = 300


def excusable_jobs(validators: Iterable[Validator], results: Iterable[Result]) -> list[Job]:
    """The jobs of the failures that may turn out to be inherited. A time-out never is."""
    return [
        validator.job_for(result)
        for validator, result in _with_validators(validators, results)
        if result.is_new_failure and not result.timed_out and validator.may_inherit(result)
    ]


def doubtful_jobs(validators: Iterable[Validator], results: Iterable[Result]) -> list[Job]:
    """The jobs of the cases that may have been checked further on the target."""
    return [
        validator.job_for(result)
        for validator, result in _with_validators(validators, results)
        if (result.status is Status.PASSED and (result.held_back or result.counts_as_unchecked))
        or (result.status is Status.NOT_APPLICABLE and validator.may_reject)
    ]


def held_against(results: Sequence[Result], on_target: Iterable[Result]) -> list[Result]:
    """The results, marked by those of their `excusable_jobs` and `doubtful_jobs` on the target."""
    earlier = {result.key: result for result in on_target}
    return [_marked(r, earlier[r.key]) if r.key in earlier else r for r in results]


def with_changed_code(results: Sequence[Result], on_target: Iterable[Result]) -> list[Result]:
    """The results, each saying whether its kernel's code differs from the target's."""
    code = {result.key: result.code for result in on_target if result.code}
    return [
        replace(r, changed=r.code != code[r.key]) if r.code and r.key in code else r
        for r in results
    ]


def error_lines(rows: Iterable[str]) -> list[str]:
    """The rows of a log that tell how it failed, without what differs from one run to the next."""
    return [_INCIDENTAL.sub("", row)[:_LONGEST_ERROR] for row in rows if _SIGN.search(row)]


def _with_validators(
    validators: Iterable[Validator], results: Iterable[Result]
) -> Iterator[tuple[Validator, Result]]:
    by_name = {validator.name: validator for validator in validators}
    return ((by_name[r.validator], r) for r in results if r.validator in by_name)


def _marked(result: Result, earlier: Result) -> Result:
    if result.is_new_failure:
        is_inherited = earlier.status is Status.FAILED and _is_no_worse(result, earlier)
        return replace(result, inherited=True) if is_inherited else result
    fell_from = _fell_from(result, earlier)
    return replace(result, fell_from=fell_from) if fell_from else result


def _is_no_worse(failure: Result, earlier: Result) -> bool:
    if failure.timed_out or earlier.timed_out:
        return False
    # Any change to the back end moves a finding's lines and registers, so they are only counted.
    if failure.rules or failure.counts:
        has_no_more = all(n <= earlier.counts.get(what, 0) for what, n in failure.counts.items())
        return has_no_more and set(failure.rules) <= set(earlier.rules)
    return _signature(failure) == _signature(earlier)


def _signature(failure: Result) -> object:
    """How a case fails. One that fails already may gain an error, or crash in another pass."""
    detail = _INCIDENTAL.sub("", failure.detail)
    return failure.failed_at, detail, error_lines(failure.log.splitlines())


def _fell_from(result: Result, earlier: Result) -> Level | None:
    """The level that a case reached on the target, if the branch's result stops short of it."""
    if earlier.status is Status.FAILED:
        return earlier.failed_at if result.stops_short_of(earlier) else None
    if earlier.level is None:
        return None
    is_lower = result.level is None or result.level.rank < earlier.level.rank
    is_newly_unchecked = result.counts_as_unchecked and not earlier.counts_as_unchecked
    return earlier.level if is_lower or is_newly_unchecked else None
