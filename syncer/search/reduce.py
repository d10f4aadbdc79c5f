"""`reduce`: the smallest input that fails in the same way, for a report to upstream.

A convolution is first made smaller as a case. If the failure shows without running the kernel, as a
crash or a broken rule does, `llvm-reduce` then cuts down the IR, with syncer's own check as its
test. IR that gives wrong numbers is not cut: what is left of it might be wrong by itself.
"""

import itertools
import logging
import os
import re
import shlex
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from syncer.config.validators import IrTable, LitTable
from syncer.conv.cases.case import Axis, ConvCase, Form, Grid
from syncer.conv.cases.line import parse_line
from syncer.conv.forms import kernel_of
from syncer.errors import CheckError, UsageError
from syncer.files import write_atomically
from syncer.git.objects import ObjectId
from syncer.process import Excerpt, Exit, Processes
from syncer.progress import stage
from syncer.search.crashes import HANG, Crash, Stage, TestOutcome, TestRunner, crash_behind
from syncer.search.trials import failures_in, first_run, read_test, tools_of, turning_point
from syncer.validate.build import Recipe
from syncer.validate.executor import BrokenError, Call, Executor, headline
from syncer.validate.results import Level, Result, Status, ToolchainFacts, Verdict
from syncer.validate.run import Suite
from syncer.validate.toolchain import LLC, OPT, Toolchain
from syncer.validate.validator import Job, JobContext, Validator
from syncer.validate.validators.conv.compiler import dialect_of
from syncer.validate.validators.conv.validator import ConvValidator
from syncer.validate.validators.ir_files import IrValidator

log = logging.getLogger(__name__)

CASE_FILE = "case.txt"
_REDUCER = "llvm-reduce"
_ALL_PASSES = 2**31 - 2
_KEPT_FLAG = re.compile(r"-(?!o$|filetype=).+")
# llvm-reduce writes the path of its input, which is a scratch file, into each module.
_SCRATCH_NAME = re.compile(r"^(; ModuleID|source_filename) = .*\n", re.MULTILINE)
_BISECT_LINE = re.compile(rb"^BISECT: (?:NOT )?running pass \(\d+\) (.*?) on .*\n", re.MULTILINE)
# llvm-reduce starts its test anew for each try. This one only asks the syncer that is running.
_ASKING_SCRIPT = '#!/bin/sh\necho "$1" > "${0%/*}/asked"\nread no < "${0%/*}/told"\nexit $no\n'

Check = Callable[[str, Executor], str | None]
"""Takes an input, and says how it fails. None unless that is the way in which the first did."""


@dataclass
class Reduction:
    """The result of `reduce`. While that runs, it describes the smallest input so far."""

    failure: Result
    """The failure of the unreduced input."""
    others: int
    """How many more cases fail."""
    toolchain: ToolchainFacts
    file: Path
    symptom: str
    """How the reduced input fails."""
    stages: Sequence[Stage] = ()
    """The tools that compile the file."""
    case: str | None = None
    """The smallest convolution, if the failure is of one."""
    lines: tuple[int, int] | None = None
    """The lines of the IR, before and after."""
    first_pass: str | None = None
    base: ObjectId | None = None
    """The upstream commit that the compiler is based on, if it was built from the fork."""
    is_finished: bool = True
    """False if the time ran out first."""

    @property
    def command(self) -> str | None:
        """The shell pipeline that compiles the reduced file with the reader's own LLVM tools."""
        return " | ".join(step.typed(self.file.name) for step in self.stages) or None


def reduce(suite: Suite, directory: Path, seconds: float) -> Reduction:
    """Write the smallest input into a new directory. It is there from the first step on."""
    fork = suite.fork
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise UsageError(f"{directory} is not an empty directory. Give --output a new one.")
    validation = first_run(suite)
    if not (failures := failures_in(validation)):
        why = "" if validation.verdict is Verdict.PASSED else f" {'. '.join(validation.gaps[:3])}."
        raise CheckError(f"No case fails, so there is nothing to reduce.{why}")
    by_name = {validator.name: validator for validator in suite.validators}
    reducible = [f for f in failures if _can_reduce(suite, by_name.get(f.validator), f)]
    if not reducible:
        raise UsageError(
            f"{failures[0].case} has no input that syncer can reduce. It takes a convolution, a "
            "file of an `ir` validator, or a lit test that crashes a tool."
        )
    failure, validator = reducible[0], by_name[reducible[0].validator]
    own_build = Recipe(validator.own_build, validator.name) if validator.own_build else None
    file = directory / CASE_FILE
    found = Reduction(failure, len(failures) - 1, validation.toolchain, file, failure.detail)
    with Processes() as processes:
        executor = Executor(processes, fork.config.launcher, fork.config.validation.launch_timeout)
        with tools_of(fork, suite.commit, executor, suite.toolchain, (), own_build) as toolchain:
            context = JobContext(suite.commit, validation.tree, executor, toolchain)
            directory.mkdir(parents=True, exist_ok=True)
            _Reducer(suite, validator, context, found, seconds).run()
    if found.toolchain.built_from and (base := fork.layout.base_without_fetching(suite.commit)):
        found.base = base[0]
    return found


def _can_reduce(suite: Suite, validator: Validator | None, failure: Result) -> bool:
    table = suite.fork.config.all_validators.get(failure.validator)
    if isinstance(table, LitTable):
        return _crash(failure) is not None
    return validator is not None and (isinstance(table, IrTable) or bool(failure.operation))


def _crash(failure: Result) -> Crash | None:
    if failure.timed_out:
        return Crash(HANG)
    return None if failure.rules else crash_behind(failure)


def _fails_alike(result: Result, first: Result) -> bool:
    if result.status is not Status.FAILED or result.failed_at is not first.failed_at:
        return False
    if crash := _crash(first):
        return crash.is_like(_crash(result))
    if first.rules:
        return first.rules[0] in result.rules
    return re.sub(r"\d+", "", result.detail) == re.sub(r"\d+", "", first.detail)


class _Reducer:
    """Reduces one failure, and keeps a `Reduction` up to date."""

    def __init__(
        self,
        suite: Suite,
        validator: Validator,
        context: JobContext,
        best: Reduction,
        seconds: float,
    ) -> None:
        self._suite, self._validator, self._best = suite, validator, best
        self._failure, self._context, self._toolchain = best.failure, context, context.tools()
        self._deadline = time.monotonic() + seconds
        self._limit = suite.fork.config.validation.timeout

    def run(self) -> None:
        failure, best = self._failure, self._best
        original = self._input_of(failure)
        if failure.operation:
            failure = self._shrink_case(failure)
        check: Check = self._check_case
        smallest = failure.case
        if found := self._input_of(failure):
            text, best.stages = found
            suffix = ".ll" if best.case else Path(failure.case).suffix
            best.file = best.file.with_name(f"reduced{suffix}")
            best.file.write_text(text)
            if ir_check := self._isolated(text):
                check = ir_check
                self._cut_ir(check)
                smallest = best.file.read_text()
            elif not best.case:
                raise CheckError(f"{failure.case} does not fail in the same way when run alone.")
            assert original
            best.lines = original[0].count("\n"), best.file.read_text().count("\n")
        best.first_pass = self._first_pass(lambda executor: bool(check(smallest, executor)))

    def _has_time(self) -> bool:
        self._best.is_finished &= time.monotonic() < self._deadline
        return self._best.is_finished

    # The case

    def _result_of(self, case: str, executor: Executor) -> Result | None:
        """A case's result, if it fails as the first did."""
        failure = self._failure
        job = Job(failure.validator, failure.arch, case, failure.operation)
        is_usual = executor is self._context.executor
        context = self._context if is_usual else replace(self._context, executor=executor)
        with suppress(BrokenError):
            results = self._validator.run(job, context)
            return next((result for result in results if _fails_alike(result, failure)), None)
        return None

    def _check_case(self, case: str, executor: Executor) -> str | None:
        result = self._result_of(case, executor)
        return result.detail if result else None

    @stage("Shrinking the case")
    def _shrink_case(self, failure: Result) -> Result:
        """Take each step to a smaller convolution that keeps the failure, until none does."""
        tried = {failure.case}
        while True:
            self._best.case, self._best.symptom = failure.case, failure.detail
            self._best.file.write_text(f"{failure.case}\n")
            for case in filter(lambda c: c not in tried, _smaller_cases(failure.case)):
                if not self._has_time():
                    return failure
                tried.add(case)
                if smaller := self._result_of(case, self._context.executor):
                    failure = smaller
                    break
            else:
                return failure

    # The IR

    def _input_of(self, failure: Result) -> tuple[str, Sequence[Stage]] | None:
        """A failure's IR, and the tools that compile it. None for another compiler's kernel."""
        fork, validator = self._suite.fork, self._validator
        if isinstance(validator, ConvValidator):
            gpu = str(failure.arch)
            kernel = kernel_of(parse_line(failure.case)[0], gpu)
            return kernel.source(dialect_of(self._toolchain, gpu)), self._stages_of(failure)
        if isinstance(validator, IrValidator):
            text = (fork.config_path.parent / failure.case).read_text(errors="replace")
            return text, self._stages_of(failure)
        if failure.operation:
            return None
        text = read_test(fork, self._suite.commit, failure.case)
        return text, self._runner(self._context.executor).run(failure.case, text.encode()).stages

    def _stages_of(self, failure: Result) -> list[Stage]:
        """The `opt` and the `llc` of a failure's command, under their plain names."""
        stages: list[Stage] = []
        # Some crashes need the object to be written. Otherwise assembly is easier to read.
        output = ["-filetype=obj"] if _crash(failure) else []
        for words in map(shlex.split, (failure.command or "").split(" | ")):
            for name, program in ((OPT, self._toolchain.opt), (LLC, self._toolchain.llc)):
                if program and words[: len(program)] == list(program):
                    flags = filter(_KEPT_FLAG.fullmatch, words[len(program) :])
                    argv = [name, *flags, *(output if name == LLC else [])]
                    stages.append(Stage(argv if stages else [*argv, "%s"], False, False))
                    break
        return stages

    def _runner(self, executor: Executor) -> TestRunner:
        return TestRunner(self._toolchain, executor, self._limit)

    def _isolated(self, text: str) -> Check | None:
        """The check for IR that fails without being run, or None if this failure needs a run."""
        crash = _crash(self._failure)
        if not (self._best.stages and (crash or self._failure.failed_at is Level.COMPILED)):
            return None
        check = self._check_crash if crash else self._check_rule
        executor, whole = self._context.executor, self._best.stages
        # The tool that fails, on what those before it give it, makes the better report.
        for step in whole:
            has_input = step.reads_test or "%s" in step.argv
            self._best.stages = [step if has_input else replace(step, argv=[*step.argv, "%s"])]
            if (crash or step is whole[-1]) and check(text, executor):
                self._best.file.write_text(text)
                return check
            text = self._run_alone(text, executor).output
        self._best.stages = whole
        return None

    def _run_alone(self, text: str, executor: Executor) -> TestOutcome:
        with tempfile.TemporaryDirectory(prefix="syncer-") as scratch:
            (file := Path(scratch, self._best.file.name)).write_text(text)
            return self._runner(executor).run_pipeline(self._best.stages, file)

    def _check_crash(self, text: str, executor: Executor) -> str | None:
        wanted, crash = _crash(self._failure), self._run_alone(text, executor).crash
        return str(crash) if wanted and wanted.is_like(crash) else None

    def _check_rule(self, text: str, executor: Executor) -> str | None:
        failure, gpu, name = self._failure, str(self._failure.arch), self._best.file.name
        table = self._suite.fork.config.all_validators[failure.validator]
        flags = table.flags if isinstance(table, IrTable) else ()
        with (
            tempfile.TemporaryDirectory(prefix="syncer-") as scratch,
            suppress(BrokenError, UsageError),
        ):
            Path(scratch, name).write_text(text)
            one_file = IrTable(files=(name,), flags=flags)
            validator = IrValidator(failure.validator, one_file, Path(scratch), [gpu], self._limit)
            job = Job(failure.validator, gpu, name)
            [result] = validator.run(job, replace(self._context, executor=executor))
            return result.detail if _fails_alike(result, failure) else None
        return None

    def _cut_ir(self, check: Check) -> None:
        """Run `llvm-reduce`, and keep each smaller input that passes the check."""
        executor, best = self._context.executor, self._best.file.read_text()
        self._best.symptom = check(best, executor) or self._best.symptom
        if self._best.file.suffix not in (".ll", ".mir"):
            return
        if not (program := _find_reducer(self._toolchain)):
            log.warning("There is no %s, so the IR stays whole. Install or build it.", _REDUCER)
            return
        symptom_of = cache(lambda text: check(text, executor))
        with stage("Reducing the IR") as reducing:
            for text, tell in _asked_by(program, self._best.file, self._deadline):
                symptom = symptom_of(text) if self._has_time() else None
                if symptom and len(text) < len(best):
                    best, self._best.symptom = text, symptom
                    write_atomically(self._best.file, text.encode())
                    reducing.note = f"{text.count(chr(10))} lines"
                tell(bool(symptom))
        self._has_time()

    # The pass

    @stage("Looking for the first pass that matters")
    def _first_pass(self, fails: Callable[[Executor], bool]) -> str | None:
        """The optional pass up to which the compiler must run for the input to fail."""
        runner = self._runner(self._context.executor)
        for name in dict.fromkeys(step.argv[0] for step in self._best.stages):

            def limited(passes: int, program: Sequence[str] = runner.program(name)) -> _Limited:
                return _Limited(self._context.executor, program, passes)

            whole = limited(_ALL_PASSES)
            if fails(whole) and whole.passes and not fails(limited(0)):
                [last] = turning_point(0, len(whole.passes), lambda n: fails(limited(n)))
                return whole.passes[last - 1]
        return None


class _Limited(Executor):
    """Runs one program with `-opt-bisect-limit`, and notes the passes that it lists."""

    def __init__(self, like: Executor, program: Sequence[str], limit: int) -> None:
        vars(self).update(vars(like))
        self._program, self._flag = list(program), f"-opt-bisect-limit={limit}"
        self.passes: list[str] = []

    def run(self, call: Call) -> Exit:
        if list(call.argv[: len(self._program)]) != self._program:
            return super().run(call)
        said = bytearray()
        ended = super().run(replace(call, argv=[*call.argv, self._flag], watch=said.extend))
        # The kernel's list is longer than that of any probe of the compiler.
        self.passes = max(
            self.passes, [name.decode() for name in _BISECT_LINE.findall(said)], key=len
        )
        return Exit(ended.status, str(Excerpt(_BISECT_LINE.sub(b"", said))))


def _asked_by(
    reducer: Path, file: Path, deadline: float
) -> Iterator[tuple[str, Callable[[bool], object]]]:
    """Each input that `llvm-reduce` tries, with a function to tell it whether that still fails."""
    with tempfile.TemporaryDirectory(prefix="syncer-") as name:
        scratch = Path(name)
        script = scratch / "test"
        script.write_text(_ASKING_SCRIPT)
        script.chmod(0o700)
        for pipe in ("asked", "told"):
            os.mkfifo(scratch / pipe)
        argv = [str(reducer), f"--test={script}", str(shutil.copy(file, scratch)), "-o", "last"]
        limit = max(deadline - time.monotonic(), 0.001)
        with (
            # Opened for both reading and writing, a pipe never waits for its other end.
            (scratch / "asked").open("r+b", 0) as asked,
            (scratch / "told").open("r+b", 0) as told,
            ThreadPoolExecutor(1) as aside,
            Processes() as processes,
        ):
            running = aside.submit(processes.run, argv, scratch, limit, env={"TMPDIR": name})
            running.add_done_callback(lambda _: asked.write(b"\n"))
            while path := os.fsdecode(asked.readline().strip()):
                try:
                    text = _SCRATCH_NAME.sub("", Path(path).read_text(errors="replace"))
                except FileNotFoundError:  # llvm-reduce deletes its last try when it is ended
                    continue
                yield text, lambda fails: told.write(b"0\n" if fails else b"1\n")
        if (ended := running.result()).status:
            log.warning("%s, so the IR may not be the smallest.", headline(_REDUCER, ended))


def _find_reducer(toolchain: Toolchain) -> Path | None:
    """The toolchain's own `llvm-reduce`, or else an installed one, of its version if possible."""
    names = (f"{_REDUCER}-{(toolchain.version or '').partition('.')[0]}", _REDUCER)
    own = os.pathsep.join(str(tool.resolve().parent) for tool in toolchain.tools.values())
    found = (shutil.which(name, path=path) for path in (own, None) for name in names)
    return next((Path(program) for program in found if program), None)


def _smaller_cases(line: str) -> Iterator[str]:
    """The valid cases that differ from a line in one smaller size, the boldest steps first."""
    [case] = parse_line(line)
    steps = [list(ways) for ways in _ways_to_shrink(case)]
    for smaller in filter(None, itertools.chain(*itertools.zip_longest(*steps))):
        with suppress(ValueError):
            yield str(parse_line(str(smaller))[0])


def _ways_to_shrink(case: ConvCase) -> Iterator[Iterator[ConvCase]]:
    """For each size of a case, the cases in which that one is smaller."""
    groups, options = case.groups, case.options
    c, k = case.c // groups, case.k // groups

    def with_options(**changes: Any) -> ConvCase:
        return replace(case, options=replace(options, **changes))

    yield (replace(case, groups=g, c=c * g, k=k * g) for g in _below(groups))
    yield (replace(case, n=n) for n in _below(case.n))
    yield (replace(case, c=fewer * groups) for fewer in _below(c))
    yield (replace(case, k=fewer * groups) for fewer in _below(k))
    for part in Axis._fields:
        least = 0 if part in ("before", "after") else 1
        yield (replace(case, height=axis) for axis in _smaller_axes(case.height, part, least))
        yield (replace(case, width=axis) for axis in _smaller_axes(case.width, part, least))
    has_tiles = case.forms in ((Form.SPILL,), (Form.TILED,))
    yield (
        with_options(tiles=g)
        for g in _smaller_grids(options.tiles or Grid(2, 2))
        if has_tiles or options.tiles
    )
    yield (with_options(waves=g) for g in _smaller_grids(options.waves or Grid(2, 2)))
    yield (with_options(stages=stages) for stages in _below(options.stages or 1))
    yield (with_options(**{name: None}) for name in ("opt", "lds"))


def _smaller_axes(axis: Axis, part: str, least: int) -> Iterator[Axis]:
    is_even_padding = part == "before" and axis.before == axis.after
    for value in _below(getattr(axis, part), least):
        if is_even_padding:
            yield axis._replace(before=value, after=value)
        elif part != "after" or axis.before != axis.after:
            yield axis._replace(**{part: value})


def _smaller_grids(grid: Grid) -> list[Grid]:
    fewer_rows = (Grid(down, grid.across) for down in _below(grid.down))
    return [*fewer_rows, *(Grid(grid.down, across) for across in _below(grid.across))]


def _below(number: int, least: int = 1) -> list[int]:
    """A few numbers under one, the lowest first."""
    return sorted(
        n for n in {least, number // 2, number * 3 // 4, number - 1} if least <= n < number
    )
