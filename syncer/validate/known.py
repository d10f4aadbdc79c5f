"""Failures that the config expects."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from fnmatch import translate
from functools import lru_cache

from syncer.config.validators import BUILD, KnownFailureTable
from syncer.conv.cases.line import parse_line, parse_name
from syncer.errors import UsageError
from syncer.validate.results import Level, Result, Status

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
