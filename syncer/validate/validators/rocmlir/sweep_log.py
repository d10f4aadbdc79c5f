"""Reading what parameterSweeps.py prints, here or in a Jenkins log."""

import re

from syncer.conv.cases.case import ConvCase
from syncer.conv.cases.files import TIMESTAMP
from syncer.conv.cases.line import parse_name
from syncer.process import LineSplitter
from syncer.validate.validators.rocmlir.pipeline import INVALID_SHAPE

MOST_FAILURES = 10_000

_TOTALS = re.compile(
    r"Passed: (\d{1,9}), (?:Invalid|Not applicable): (\d{1,9}),.*Failed: (\d{1,9})"
)
_COMMAND = re.compile(r"(Generator c|C)ommand line = (.*)")
_RETURN_CODE = re.compile(r"Return code = (-?\d{1,9})$")


class SweepLog(LineSplitter):
    """Collects the totals and the failing cases from a log, as it is fed."""

    def __init__(self) -> None:
        super().__init__(self._take_lines)
        self.totals: tuple[int, int, int] | None = None
        """Passed, invalid and failed, by the script's own count."""
        self.listed = 0
        """How many lines of its summary of failures were understood."""
        self.failures: dict[ConvCase, str] = {}
        self._open_summaries = 0
        self._program = self._command = ""
        self._code: int | None = None

    def _take_lines(self, text: str) -> None:
        for raw in text.splitlines():
            line = TIMESTAMP.sub("", raw).strip()
            if line.startswith("*** Summary of failures"):
                self._open_summaries += 1
            elif totals := _TOTALS.match(line):
                self.totals = int(totals[1]), int(totals[2]), int(totals[3])
                # On Jenkins, the output of several sweeps is interleaved.
                self._open_summaries -= bool(self._open_summaries and self.totals[2])
            elif self._open_summaries and line.startswith("--operation"):
                self.listed += self._note(line, "it failed in the sweep")
            else:
                self._take_debug_line(line)

    def _take_debug_line(self, line: str) -> None:
        """Find the crashes that the script counts as invalid cases, which --debug shows."""
        if line.startswith(("rocmlir-gen failed", "rocmlir-driver applicability")):
            self._program, self._code = line.split()[0], None
        elif not self._program:
            return
        elif command := _COMMAND.match(line):
            self._command = " ".join(re.findall(r"'([^']*)'", command[2])) or command[2]
        elif code := _RETURN_CODE.match(line):
            self._code = int(code[1])
        elif line.startswith("Errors =") and self._code is not None:
            is_driver = self._program == "rocmlir-driver"
            if not (self._code in (1, 2) if is_driver else INVALID_SHAPE in line):
                detail = f"{self._program} ended with {self._code}, which the sweep calls invalid"
                self._note(self._command, detail)
            self._program = ""

    def _note(self, line: str, detail: str) -> bool:
        case = parse_name(line)
        if case is None or len(self.failures) >= MOST_FAILURES:
            return False
        self.failures.setdefault(case, detail)
        return True
