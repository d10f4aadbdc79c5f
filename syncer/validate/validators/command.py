"""The validator for any program: judged by its exit status, and by a pattern or a JUnit file."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError, iterparse

from syncer.config.validators import CommandTable
from syncer.process import Excerpt, Exit, Finder
from syncer.validate.executor import (
    BrokenError,
    Call,
    Executor,
    check_machine,
    headline,
    machine_fault,
)
from syncer.validate.results import Level, Result, Status
from syncer.validate.store.identity import Identity, named_files
from syncer.validate.toolchain import LIT, LLC
from syncer.validate.validator import Job, JobContext, Validator, fill_in

_IN_THE_BUILD = re.compile(r"\{build}/(?:[\w./+-]*/)?bin/([\w.+-]+)")
_NO_SUCH_FILE = re.compile("no such file|not found|(cannot|could not) open|no tests", re.IGNORECASE)


class CommandValidator(Validator):
    """Runs the config's command, once or for each GPU."""

    needs_source = True

    def __init__(self, name: str, table: CommandTable, config_dir: Path) -> None:
        super().__init__(name)
        self._table, self._config_dir = table, config_dir
        self._level = Level(table.level)
        self._is_per_gpu = bool(table.gpus) or table.mentions("arch") or self._level is Level.GPU
        self.tool = LLC if table.mentions("tools") else None
        self._tools = set(re.findall(r"\{tools}/([\w.+-]+)", " ".join(table.run)))
        self.is_opaque = not self._tools or LIT in self._tools
        shares_a_file = table.junit and "{arch}" not in table.junit
        self.most_at_once = 1 if shares_a_file else table.jobs

    def settings(self) -> Identity:
        table = self._table
        files = named_files(table.run, self._config_dir, any_directory=True)
        own = table.model_dump(exclude={"gpus", "jobs", "timeout"})
        settings = Identity.of((own, files.portable), machine=(table.timeout, files.machine))
        return settings.with_programs(table.run)

    def tools(self, jobs: Sequence[Job], source: Path) -> set[str]:
        return self._tools | set(_IN_THE_BUILD.findall(" ".join(self._table.run)))

    def jobs(self, gpus: Sequence[str], executor: Executor) -> list[Job]:
        if not self._is_per_gpu:
            return [Job(self.name, None, self.name)]
        if self._table.gpus or self._level is not Level.GPU:
            return [Job(self.name, g, self.name) for g in gpus if g in (self._table.gpus or gpus)]
        return [Job(self.name, gpu, self.name) for gpu in gpus if executor.has(gpu)]

    def run(self, job: Job, context: JobContext) -> list[Result]:
        if self._level is Level.GPU and not context.executor.has(job.arch):
            return [job.result(Status.NOT_RUN, detail="that GPU is not here, and has no launcher")]
        table, source = self._table, context.source or self._config_dir
        values = self._placeholders(job, context, source)
        junit = Path(values["junit"]) if table.junit or table.mentions("junit") else None
        if junit:
            _clear(junit)
        argv = [fill_in(word, values) for word in table.run]
        gpu = job.arch if self._level is Level.GPU else None
        finder = Finder(table.pattern) if table.pattern else None
        ended = context.executor.run(
            Call(argv, source, table.timeout or 0, gpu, watch=finder.feed if finder else None)
        )
        command = f"cd {shlex.quote(str(source))} && {context.executor.show(argv, gpu)}"
        tests, unread = _read_junit(junit, job, self._level) if junit else ([], None)
        tests = [replace(t, command=command) if t.status is Status.FAILED else t for t in tests]
        problem = _problem(Path(argv[0]).name, ended, tests) or unread
        if not problem and finder and not finder.matches():
            problem = f"its output does not match {table.pattern}"
        if problem:
            check_machine(ended.log)
            _check_inputs(table.run, source, ended.log)
            failure = job.result(Status.FAILED, detail=problem, log=ended.log, command=command)
            return [*tests, failure]
        return tests or [job.result(Status.PASSED, level=self._level)]

    def _placeholders(self, job: Job, context: JobContext, source: Path) -> dict[str, str]:
        values = {
            "source": source,
            "fork": self._config_dir,
            "arch": job.arch,
            "commit": context.commit,
            "build": context.toolchain.root if context.toolchain else source / "build",
        }
        if self.tool:
            values["tools"] = context.tools(self.tool).path.parent
        name = self._table.junit or f"build/syncer-{self.name}-{job.arch or 'all'}.xml"
        values["junit"] = source / fill_in(name, values)
        return {key: str(value) for key, value in values.items()}


def _clear(junit: Path) -> None:
    try:
        junit.parent.mkdir(parents=True, exist_ok=True)
        junit.unlink(missing_ok=True)
    except OSError as error:
        raise BrokenError(f"`junit` cannot be {junit}: {error.strerror}") from None


def _check_inputs(words: Sequence[str], source: Path, log: str) -> None:
    """Raise BrokenError if the command missed a file that this commit lacks: it did not fail."""
    complaints = [row for row in log.splitlines() if _NO_SUCH_FILE.search(row)]
    for path in (word.removeprefix("{source}/") for word in words):
        is_path = re.fullmatch(r"[\w.][\w./+-]{0,200}", path) and re.search("[./]", path)
        if is_path and any(path in row for row in complaints) and not (source / path).exists():
            raise BrokenError(f"this commit has no {path}", log)


def _problem(program: str, ended: Exit, tests: Sequence[Result]) -> str | None:
    """What the tests' own results do not explain. lit and pytest exit 1 for a failing test."""
    explained = ended.status == 1 and any(t.status in (Status.FAILED, Status.ERROR) for t in tests)
    return None if ended.status == 0 or explained else headline(program, ended)


def _read_junit(path: Path, job: Job, level: Level) -> tuple[list[Result], str | None]:
    """A result for each test, and what is wrong with the file, if anything."""
    tests, declared = [], 0
    try:
        for _, element in iterparse(path):
            if element.tag == "testcase":
                tests.append(_result(element, job, level))
                element.clear()
            elif element.tag == "testsuite":
                counts = (element.get(key, "") for key in ("failures", "errors"))
                declared += sum(int(number[:9]) for number in counts if number.isdecimal())
                declared += len(element.findall("error"))
    except OSError:
        return [], "it wrote no JUnit file"
    except (ParseError, LookupError, ValueError) as error:
        return [], f"its JUnit file is not XML ({error})"
    if declared and not any(test.status in (Status.FAILED, Status.ERROR) for test in tests):
        return tests, "its JUnit file counts failures outside any test"
    return tests, None if tests else "its JUnit file holds no test"


def _result(test: Element, job: Job, level: Level) -> Result:
    name = "::".join(filter(None, (test.get("classname"), test.get("name")))) or "unnamed"
    faults = [child for child in test if child.tag in ("failure", "error")]
    status, detail, log = Status.PASSED, "", Excerpt()
    if faults:
        output = [child for child in test if child.tag.startswith("system-")]
        for part in (*output, *faults):
            log.feed(f"{part.text or part.get('message', '')}\n".encode())
        status, detail = Status.FAILED, faults[0].get("message") or "the test failed"
        if fault := machine_fault(f"{detail}\n{log}"):
            status, detail = Status.ERROR, fault
    # GoogleTest and CTest mark a test that did not run with an attribute.
    elif test.find("skipped") is not None or test.get("status") in ("notrun", "disabled"):
        status, detail = Status.NOT_APPLICABLE, "skipped"
    reached = level if status is Status.PASSED else None
    summary = detail.partition("\n")[0][:200]
    return Result(job.validator, job.arch, name, status, reached, summary, None, job.case, str(log))
