"""Crashes of LLVM's tools: telling one from another, and provoking them with upstream's tests.

An upstream fix nearly always brings a test, and an older compiler can usually read it. If that
compiler crashes or hangs on the test, it has the bug. Output that only differs shows nothing, so
FileCheck is not run. Nor is a shell: of each RUN line, only the fork's own tools are started.
"""

import re
import shlex
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from syncer.fork.fork import Fork
from syncer.fork.session import Session
from syncer.fork.state import ForkState
from syncer.git.objects import FileChange, ObjectId, blobs_of
from syncer.process import Exit, Processes
from syncer.progress import stage
from syncer.search.trials import tools_of
from syncer.track.scan import Reproduction, TestTrier
from syncer.validate.executor import BrokenError, Call, Executor
from syncer.validate.results import Result
from syncer.validate.selection import ValidateRequest, jobs_at_once, typed_toolchain
from syncer.validate.toolchain import Toolchain, named_toolchain
from syncer.validate.validators.lit.test_file import is_tool_under_test, run_lines

QUICK_CRASH = {"LLVM_DISABLE_SYMBOLIZATION": "1", "LLVM_DISABLE_CRASH_REPORT": "1"}
"""Naming the frames of a stack takes LLVM far longer than the compile that crashed."""

HANG = "it runs past the time limit"

# A change that edits more tests than this regenerates their checks, which brings no new input.
_MOST_EDITED_TESTS = 10
_MESSAGES = (
    r"Bad machine code: [^*\n]+",
    r"Assertion [`'].*' failed",
    r"LLVM ERROR: .*",
    r"(?:.*\n)?UNREACHABLE executed",
)
_SIGNAL = re.compile(r"crashed \([^)]*\)")
_PASS = re.compile(r"""Running pass ['"]([^'"\n]+)['"]""")
# Registers, node numbers, addresses and the function's name differ from one input to the next.
_INCIDENTAL = re.compile(r"0x[0-9a-f]+|\d+|(?<=in function ).*|(?<=Cannot select:).*")
_UNKNOWN_TARGET = re.compile(r"not a recognized (processor|feature)|unable to get target", re.I)
_EXPECTED_TO_FAIL = re.compile(r"\bXFAIL:")


@dataclass(frozen=True)
class Crash:
    """How a tool crashed."""

    message: str
    pass_name: str | None = None

    def __str__(self) -> str:
        return f"{self.message}, in {self.pass_name}" if self.pass_name else self.message

    def is_like(self, other: "Crash | None") -> bool:
        """Whether two crashes have one message and, where both name it, one pass."""
        if other is None or len({self.pass_name, other.pass_name} - {None}) > 1:
            return False
        return _INCIDENTAL.sub("", self.message) == _INCIDENTAL.sub("", other.message)


def crash_behind(failure: Result) -> Crash | None:
    """The crash or the verifier's error that a failure tells of."""
    return _crash_in(f"{failure.log}\n{failure.detail}")


def _crash_of(ended: Exit) -> Crash | None:
    """The crash or hang that ended a program."""
    if ended.status is None:
        return Crash(HANG)
    return _crash_in(f"{ended.log}\n{ended}") if ended.status else None


def _crash_in(log: str) -> Crash | None:
    log = re.sub(r"(?m)^# \| ", "", log)  # lit's quotation marks
    found = next(filter(None, (re.search(form, log) for form in (*_MESSAGES, _SIGNAL))), None)
    passes = _PASS.findall(log)
    return found and Crash(" ".join(found[0].split()), passes[-1] if passes else None)


@dataclass(frozen=True)
class Stage:
    """One tool of a RUN line's pipeline."""

    argv: Sequence[str]
    """`%s` stands for the test, as in lit."""
    reads_test: bool
    """Whether its standard input is the test, and not the stage before it."""
    should_fail: bool

    def typed(self, file: str) -> str:
        """The command as a person would type it for a file."""
        words = (word.replace("%s", file) for word in self.argv)
        return shlex.join(words) + (f" < {shlex.quote(file)}" if self.reads_test else "")


def pipelines(test: str) -> Iterator[list[Stage]]:
    """For each RUN line, the LLVM tools with which it starts."""
    for command in run_lines(test):
        stages = []
        with suppress(ValueError):  # an open quote
            for words in map(shlex.split, re.split(r"\s\|\s", command.replace("<%s", "< %s"))):
                if not (found := _stage(words)):
                    break
                stages.append(found)
        if stages:
            yield stages


def _stage(words: list[str]) -> Stage | None:
    """A command as a stage. None if it is no LLVM tool, is meant to crash, or needs a shell."""
    should_fail = words[:1] == ["not"]
    text = " ".join(map(shlex.quote, words[should_fail:]))
    text, reads_test = re.subn(r" '<' %s\b", "", text)
    text = re.sub(r" '2>&1'| '[12]?>' \S+| '[12]?>[^']+'", "", text)
    argv = shlex.split(text)
    needs_more = any(re.search(r"%[^st]|^(<|&&|\|\||;)", word) for word in argv)
    if not argv or needs_more or not is_tool_under_test(argv[0]):
        return None
    return Stage(argv, bool(reads_test), should_fail)


@dataclass(frozen=True)
class TestOutcome:
    """What the fork's tools make of a test."""

    __test__ = False

    reproduces: bool | None = None
    """None if no RUN line could be run."""
    crash: Crash | None = None
    path: str | None = None
    stages: Sequence[Stage] = ()
    """The pipeline up to the tool that crashed."""
    output: str = ""
    """What a pipeline printed, if it ran to its end."""


@dataclass(frozen=True)
class TestRunner:
    """Runs tests with one toolchain, each in a directory of its own."""

    __test__ = False

    toolchain: Toolchain
    executor: Executor
    limit: float

    def run(self, path: str, content: bytes) -> TestOutcome:
        text, has_run = content.decode(errors="replace"), False
        if _EXPECTED_TO_FAIL.search(text):
            return TestOutcome()
        with tempfile.TemporaryDirectory(prefix="syncer-") as scratch:
            file = Path(scratch, PurePosixPath(path).name)
            file.write_bytes(content)
            for stages in pipelines(text):
                outcome = self.run_pipeline(stages, file)
                if outcome.crash:
                    return TestOutcome(True, outcome.crash, path, outcome.stages)
                has_run |= outcome.reproduces is not None
        return TestOutcome(False if has_run else None)

    def program(self, name: str) -> Sequence[str]:
        """The command that starts one of the toolchain's programs. Empty if it has none."""
        toolchain = self.toolchain
        if name in ("llc", "opt") and "llc" in toolchain.tools:
            return toolchain.llc if name == "llc" else toolchain.opt
        return [str(d / name) for d in toolchain.directories if (d / name).is_file()][:1]

    def run_pipeline(self, stages: Sequence[Stage], file: Path) -> TestOutcome:
        """Run the tools of one RUN line on a file, each on the output of the one before it."""
        piped, output = b"", file.with_name("stage.out")
        for index, step in enumerate(stages):
            stdin = file.read_bytes() if step.reads_test else piped
            try:
                ended = self._start(step, file, stdin, output)
            except BrokenError:
                return TestOutcome()
            # For a GPU that it does not know, LLVM warns and goes on with code that may crash.
            if _UNKNOWN_TARGET.search(ended.log):
                return TestOutcome()
            is_diagnosed = step.should_fail and (ended.status or 0) > 0
            if not is_diagnosed and (crash := _crash_of(ended)):
                return TestOutcome(True, crash, stages=stages[: index + 1])
            if ended.status:
                return TestOutcome()  # it cannot read the test, or does not know an option
            piped = output.read_bytes()
        return TestOutcome(False, output=piped.decode(errors="replace"))

    def _start(self, step: Stage, file: Path, stdin: bytes, output: Path) -> Exit:
        if not (program := self.program(step.argv[0])):
            raise BrokenError(f"there is no {step.argv[0]}")
        places = {"%s": str(file), "%t": str(file.with_name("temporary"))}
        words = (re.sub("%[st]", lambda found: places[found[0]], w) for w in step.argv[1:])
        with output.open("wb") as sink:
            argv = [*program, *words]
            call = Call(argv, file.parent, self.limit, None, stdin, sink.write, env=QUICK_CRASH)
            return self.executor.run(call)


@stage("Trying upstream's new tests")
def try_new_tests(
    state: ForkState, commits: Sequence[ObjectId], named: Toolchain | None, at_once: int
) -> dict[ObjectId, TestOutcome]:
    """Run landed commits' new tests with the fork's tools, which are built if none is named."""
    session, fork = state.session, state.session.fork
    tests = _new_tests(session, commits)
    if not tests:
        return dict.fromkeys(commits, TestOutcome())
    texts = (text.decode(errors="replace") for found in tests.values() for _, _, text in found)
    tools = {step.argv[0] for text in texts for stages in pipelines(text) for step in stages}
    with ExitStack() as stack:
        threads = stack.enter_context(ThreadPoolExecutor(at_once))
        executor = Executor(stack.enter_context(Processes()), {}, 0)
        # Only opt is worth building for this. A test of clang must not cost a build of clang.
        targets = sorted(tools & {"opt"})
        toolchain = stack.enter_context(tools_of(fork, state.tip, executor, named, targets))
        runner = TestRunner(toolchain, executor, fork.config.validation.timeout)
        outcomes = threads.map(lambda c: _try_tests(runner, tests.get(c, ())), commits)
        return dict(zip(commits, outcomes, strict=True))


def new_test_trier(fork: Fork, toolchain: str | None, typed_in: Path) -> TestTrier:
    """What `scan --try-tests` runs tests with: the typed tools, the config's, or else a build."""
    named = None if toolchain is None else typed_toolchain(fork, toolchain, typed_in)
    if not named and (name := fork.config.validation.toolchain):
        named = named_toolchain(name, fork.config_path.parent)

    def trier(state: ForkState, commits: Sequence[ObjectId]) -> dict[ObjectId, Reproduction]:
        outcomes = try_new_tests(state, commits, named, jobs_at_once(fork, ValidateRequest()))
        return {
            commit: Reproduction(found.reproduces, found.path, str(found.crash or "") or None)
            for commit, found in outcomes.items()
        }

    return trier


_Test = tuple[str, bytes | None, bytes]
"""A test's path, and its text before and after a commit."""


def _new_tests(session: Session, commits: Sequence[ObjectId]) -> Mapping[ObjectId, list[_Test]]:
    """The tests that each commit adds, or adds input to. Commits without any are left out."""
    scratch, is_test = session.scratch, session.fork.tests
    session.patches.load(commits)
    changes: dict[ObjectId, list[FileChange]] = {}
    for commit in commits:
        files = session.patches.patch(commit).changes
        own = [c for c in files if c.new and c.new.is_regular_file and c.path in is_test]
        is_regenerated = sum(bool(change.old) for change in own) > _MOST_EDITED_TESTS
        changes[commit] = [change for change in own if not (change.old and is_regenerated)]
    sides = [side for own in changes.values() for _, *both in own for side in both]
    scratch.need(blobs_of(sides), session.upstream.mirror)
    found: dict[ObjectId, list[_Test]] = {}
    for commit, own in changes.items():
        for path, old, new in own:
            assert new
            before = scratch.read(old.id) if old and old.is_regular_file else None
            after = scratch.read(new.id)
            if b"RUN:" in after and (before is None or _input(before) != _input(after)):
                found.setdefault(commit, []).append((path, before, after))
    return found


def _input(test: bytes) -> list[bytes]:
    """What a test gives to the tools: all its lines but checks and other comments."""
    rows = (row.strip() for row in test.splitlines())
    return [row for row in rows if b"RUN:" in row or not row.startswith((b";", b"#", b"//"))]


def _try_tests(runner: TestRunner, tests: Sequence[_Test]) -> TestOutcome:
    has_run = False
    for path, before, after in tests:
        outcome = runner.run(path, after)
        # If the test crashed before the commit edited it, the bug belongs to another change.
        if outcome.crash and not (before and outcome.crash.is_like(runner.run(path, before).crash)):
            return outcome
        has_run |= outcome.reproduces is False
    return TestOutcome(False if has_run else None)
