"""Running tests through a build's llvm-lit, and reading what it says of each."""

import json
import re
import shlex
import tempfile
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

from syncer.git.objects import directories_of
from syncer.process import Excerpt, Exit
from syncer.validate.executor import BrokenError, Call, Executor, machine_fault
from syncer.validate.inherited import error_lines
from syncer.validate.results import Level, Result, Status, grouped
from syncer.validate.toolchain import LIT, LLC, Toolchain
from syncer.validate.validator import Job
from syncer.validate.validators.lit.test_file import (
    FAILED_LINE,
    command_lines,
    going_on_after_failures,
    tools_under_test,
)

_CONFIGS = ("lit.cfg.py", "lit.cfg", "lit.site.cfg.py", "lit.site.cfg")
_OVERDUE = "it ran past its time limit"
_SITE_TEMPLATE = "lit.site.cfg.py.in"
_MAPPED_SUITE = re.compile(r"^map_config\((?:path\()?r?['\"](.*?)['\"]", re.MULTILINE)
# Each of these could skip a test, or turn its failure into a success.
_USERS_SETTINGS = (
    *("LIT_OPTS", "LIT_FILTER", "LIT_FILTER_OUT", "LIT_XFAIL", "LIT_XFAIL_NOT"),
    *("LIT_NUM_SHARDS", "LIT_RUN_SHARD", "LIT_UNSUPPORTED"),
)
_NOT_FOUND = re.compile(
    r"([^\s/'\"]+)['\"]?: (?:command not found|No such file or directory\n(?=.*status:? 127))"
    r"|unable to find `(?:\S*/)?(\S+)' in PATH"
    r"|Executable \"(?:\S*/)?(\S+)\" doesn't exist",
    re.DOTALL,
)
_CRASH = re.compile(r"LLVM ERROR: |Assertion .* failed|UNREACHABLE executed")
_FILECHECK_ERROR = re.compile(r":\d+:\d+: error: |^(FileCheck )?error: (?!command failed)")
_INPUT_DUMP = re.compile(r"^(# \| )?Input file: .*?^(# \| )?>{6}$", re.MULTILINE | re.DOTALL)
_ECHO = re.compile(r"(# )?(RUN: at line|executed command)|\+ |\s*(\d+|\w+:\d+('\d+)?)[: ] ")


class Lit:
    """The lit beside `llc`. A job's case is the path of its test below `source`."""

    def __init__(
        self, toolchain: Toolchain, source: Path, executor: Executor, at_once: int, limit: float
    ) -> None:
        """`limit` is in seconds, for each test."""
        self._toolchain, self._source, self._executor = toolchain, source, executor
        self._at_once, self._limit = at_once, limit
        self._program = lit_of(toolchain)
        if self._program is None:
            raise BrokenError(
                f"there is no {LIT} beside {LLC} in {toolchain.root}. Have [build] make both"
            )

    def run(self, jobs: Iterable[Job], counts_errors: bool = False) -> list[Result]:
        """Run tests, a suite at a time. With `counts_errors`, each failure gets its `counts`."""
        results: list[Result] = []
        for suite, own in grouped(jobs, lambda job: _suite_of(self._source, job.case)).items():
            found = self._run_suite(suite, own)
            failing = [r.case for r in found if r.status is Status.FAILED and not r.timed_out]
            errors = self._all_errors(failing) if failing and counts_errors else {}
            results += (replace(r, counts=dict(errors.get(r.case, {}))) for r in found)
        return results

    def _run_suite(self, suite: str | None, jobs: Sequence[Job]) -> list[Result]:
        if suite is not None and self._is_left_out_of_build(suite):
            return [_not_applicable(job, f"the build does not include {suite}") for job in jobs]
        ended, reports = self._invoke([job.case for job in jobs])
        if ended.status is None and len(jobs) > 1:
            # lit's own time limit needs psutil in the build's Python.
            return [result for job in jobs for result in self._run_suite(suite, [job])]
        return [self._judge(job, reports.get(job.case), ended) for job in jobs]

    def _all_errors(self, tests: Sequence[str]) -> dict[str, Counter[str]]:
        """Run every RUN line of these failing tests, and count the failing lines and errors.

        lit stops at a test's first failing line, which would hide a new failure behind an old one.
        The tests are edited in place for one run, since their checks may depend on their paths. A
        test that cannot be run in that way is left out.
        """
        originals = {self._source / test: (self._source / test).read_bytes() for test in tests}
        edited = {file: going_on_after_failures(text) for file, text in originals.items()}
        try:
            for file, text in edited.items():
                file.write_bytes(text)
            reports = self._invoke(tests)[1]
        finally:
            for file, text in originals.items():
                # The next checkout keeps a file that a person has edited meanwhile.
                if file.read_bytes() == edited[file]:
                    file.write_bytes(text)
        errors = {}
        for test, (code, output) in reports.items():
            rows = _own_words(output)
            failed = [row for row in rows if row.startswith(FAILED_LINE)]
            if code == "XPASS" and not failed:
                errors[test] = Counter([code])
            elif code == "PASS" and failed:
                lines = (row.replace(FAILED_LINE, "RUN line ") for row in failed)
                own = (row.replace(f"{self._source}/", "") for row in error_lines(rows))
                errors[test] = Counter([*lines, *own])
        return errors

    def _invoke(self, tests: Sequence[str]) -> tuple[Exit, dict[str, tuple[str, str]]]:
        """How lit ended, and each test's result code and output."""
        with tempfile.TemporaryDirectory(prefix="syncer-") as scratch:
            report = Path(scratch, "report.json")
            argv = [str(self._program), "-v", f"-j{self._at_once}", "-o", str(report)]
            argv += (str(self._source / test) for test in tests)
            env: dict[str, str | None] = dict.fromkeys(_USERS_SETTINGS)
            ended = self._executor.run(Call(argv, self._source, self._limit, env=env))
            reports = {}
            with suppress(OSError, ValueError, LookupError):
                for entry in json.loads(report.read_bytes())["tests"]:
                    name = entry["name"].partition(" :: ")[2]
                    if matches := [test for test in tests if f"/{test}".endswith(f"/{name}")]:
                        reports[min(matches, key=len)] = entry["code"], entry["output"] or ""
        return ended, reports

    def _judge(self, job: Job, report: tuple[str, str] | None, ended: Exit) -> Result:
        """A test's result, from its code and output in lit's report if it has those."""
        code, output = report or (None, ended.log)
        file = self._source / job.case
        again = shlex.join([str(self._program), "-v", str(file)])
        unpassed = partial(job.result, log=_excerpt(output), command=again)
        if ended.status is None:
            return unpassed(Status.FAILED, detail=_OVERDUE, log=ended.log, timed_out=True)
        if code == "TIMEOUT":
            return unpassed(Status.FAILED, detail=_OVERDUE, timed_out=True)
        if code == "UNSUPPORTED":
            return _not_applicable(job, _unsupported(output))
        # Without this, a tool on PATH would stand in for it, or `not` take its absence for success.
        if absent := missing_tools(self._toolchain, command_lines(file)):
            current = "up-to-date " if self._toolchain.source else ""
            return unpassed(Status.ERROR, detail=f"the build has no {current}{absent[0]}")
        if code is None:
            cause = re.search(r"(?:fatal|error): .*", output)
            why = f": {cause[0][:200]}" if cause else ""
            return unpassed(Status.ERROR, detail=f"{LIT} {ended} before it ran{why}")
        if code in ("PASS", "FLAKYPASS"):
            return job.result(Status.PASSED, level=Level.COMPILED)
        if found := _NOT_FOUND.search(output):
            return unpassed(Status.ERROR, detail=f"there is no {found[found.lastindex or 0]}")
        if fault := machine_fault(output):
            return unpassed(Status.ERROR, detail=fault)
        if code == "XFAIL":
            return _not_applicable(job, "it is marked XFAIL, and failed as expected")
        detail = "it is marked XFAIL, but passed" if code == "XPASS" else _cause(output, code)
        return unpassed(Status.FAILED, detail=detail.replace(f"{self._source}/", "")[-600:])

    def _is_left_out_of_build(self, suite: str) -> bool:
        """Whether lit cannot load a suite: CMake configures one only for a project it builds."""
        home = self._source / suite
        needs_cmake = bool(self._suites) and (home / _SITE_TEMPLATE).exists()
        return needs_cmake and home.resolve() not in self._suites

    @cached_property
    def _suites(self) -> set[Path]:
        return configured_suites(self._toolchain)


def lit_of(toolchain: Toolchain) -> Path | None:
    llc = toolchain.tools.get(LLC)
    return llc.with_name(LIT) if llc and llc.with_name(LIT).is_file() else None


def configured_suites(toolchain: Toolchain) -> set[Path]:
    """The source directories of the suites that CMake wrote into a build's llvm-lit."""
    program = lit_of(toolchain)
    if program is None:
        return set()
    configs = _MAPPED_SUITE.findall(program.read_text(errors="replace"))
    return {(program.parent / config).resolve().parent for config in configs}


def _suite_of(source: Path, test: str) -> str | None:
    """The nearest directory above a test that has a lit configuration."""
    for directory in directories_of(test):
        if any((source / directory / name).exists() for name in _CONFIGS):
            return directory
    return None


def missing_tools(toolchain: Toolchain, text: str) -> list[str]:
    """The LLVM tools that a test starts and the toolchain lacks."""
    return [name for name in sorted(tools_under_test(text)) if not toolchain.has(name)]


def _not_applicable(job: Job, reason: str) -> Result:
    return job.result(Status.NOT_APPLICABLE, detail=reason, optional=True)


def _unsupported(output: str) -> str:
    features = re.search(r"features: (.+)", output)
    return "it is unsupported in this build" + (f": {features[1][:100]}" if features else "")


def _own_words(output: str) -> list[str]:
    """What a test's programs printed, without lit's echo of them or FileCheck's dump."""
    rows = (row.removeprefix("# | ") for row in _INPUT_DUMP.sub("", output).splitlines())
    return [row.strip() for row in rows if row.strip() and not _ECHO.match(row)]


def _cause(output: str, code: str) -> str:
    """A crash's message, or else FileCheck's first error."""
    rows = _own_words(output)
    for sign in (_CRASH, _FILECHECK_ERROR):
        if found := list(filter(sign.search, rows)):
            return found[0] + (f" (and {len(found) - 1} more)" if found[1:] else "")
    return f"{code}: {rows[0]}" if rows else code


def _excerpt(output: str) -> str:
    # FileCheck's dump of its input would push the error out of a log's last lines.
    return str(Excerpt(_INPUT_DUMP.sub("", output).rstrip("-\n").encode(errors="replace")))
