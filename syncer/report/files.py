"""The files that `validate` and `report` write."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from syncer.errors import UsageError
from syncer.report.junit import write_junit
from syncer.report.markdown import validation_markdown
from syncer.report.matrix import conclusion
from syncer.report.page import Page
from syncer.validate.compare import Comparison
from syncer.validate.results import Validation, Verdict


@dataclass(frozen=True)
class ReportFiles:
    """The files that a validation's report is also written to."""

    report: Path | None
    markdown: Path | None
    junit: Path | None

    def prepare(self) -> None:
        check_writable((self.report, self.markdown, self.junit))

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


def check_writable(places: Iterable[Path | None]) -> None:
    """Find a wrong path now, and not after hours of testing."""
    paths = [path for path in places if path]
    if len({path.resolve() for path in paths}) < len(paths):
        raise UsageError("Each form of the report needs a file of its own.")
    for path in paths:
        is_new = not path.exists()
        with opened(path, "a"):
            pass
        if is_new:
            path.resolve().unlink()


@contextmanager
def opened(path: Path, mode: str) -> Iterator[IO[str]]:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open(mode, encoding="utf-8") as file:
            yield file
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. Name another file.") from None
