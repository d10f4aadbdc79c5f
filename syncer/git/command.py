"""Running git through GitPython: its settings, its credentials, and reading commits with it."""

import logging
import os
import re
import shlex
import subprocess
import tempfile
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import IO, Any, NamedTuple, TypeVar

from syncer.credentials import GITHUB_TOKENS, without_credentials
from syncer.errors import ExternalError
from syncer.git.objects import Author, Commit, ObjectId, Summary
from syncer.progress import stage

# Without this GitPython raises on import when git is missing, before we can say how to fix it.
os.environ.setdefault("GIT_PYTHON_REFRESH", "quiet")
import git

log = logging.getLogger(__name__)

OLDEST_GIT = (2, 39)
END_OF_RECORD = b"\0\0\x01\n"
"""What follows each commit in a listing."""

T = TypeVar("T")
Settings = Sequence[tuple[str, str]]

_WORTH_A_PROCESS = 3
_LOCK_POLL_SECONDS = 0.2
_SETTINGS = (
    "color.ui=never",
    "core.fsmonitor=false",
    "core.hooksPath=/dev/null",
    "i18n.commitEncoding=UTF-8",
    "i18n.logOutputEncoding=UTF-8",
    "submodule.recurse=false",
)
_ENVIRONMENT = {"GIT_LITERAL_PATHSPECS": "1", "GIT_NO_REPLACE_OBJECTS": "1"}
_LISTING_COMMANDS = ("rev-list", "diff-tree", "check-attr")
# Set inside hooks and aliases, these would point every command at the caller's repository.
_CALLERS_VARIABLES = (
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_COMMON_DIR",
    "GIT_OBJECT_DIRECTORY",
    "GIT_PREFIX",
)
_COUNTED = re.compile(r"(\w+ (?:objects|deltas)): +\d+% \((\d+)/(\d+)\)")
_METER = re.compile(r"(remote: )?(\w+ (objects|deltas):|Total \d+|Updating files:)")


class GitError(ExternalError):
    """A git command failed."""

    def __init__(self, command: str, stderr: str) -> None:
        self.stderr = without_credentials(stderr.strip())
        super().__init__(f"git {command} failed:\n{self.stderr}")


class FetchError(ExternalError):
    """A remote could not be reached, or does not have what was asked for."""


class Finished(NamedTuple):
    """A git command's exit status and output."""

    status: int
    stdout: bytes
    stderr: str


class Git:
    """git in one directory."""

    def __init__(
        self,
        directory: Path,
        env: Mapping[str, str] | None = None,
        settings: Iterable[str] = (),
    ) -> None:
        for name in _CALLERS_VARIABLES:
            os.environ.pop(name, None)
        self._options = [word for item in (*_SETTINGS, *settings) for word in ("-c", item)]
        self._git = git.Git(directory)
        self._git.update_environment(**_ENVIRONMENT, **(env or {}))

    def attempt(
        self,
        *args: str,
        stdin: bytes | IO[bytes] = b"",
        env: Mapping[str, str] | None = None,
        shielded: bool = False,
    ) -> Finished:
        """Run git, whatever its exit status.

        A `shielded` command runs to its end even if we are killed. It is for the short commands
        that hold one of git's lock files in the user's repository.
        """
        source, data = (subprocess.PIPE, stdin) if isinstance(stdin, bytes) else (stdin, None)
        # Into a pipe, these would otherwise write each record by itself.
        env = {"GIT_FLUSH": "0", **(env or {})} if args[0] in _LISTING_COMMANDS else env
        running = self._start(args, istream=source, env=env, start_new_session=shielded)
        try:
            stdout, stderr = running.communicate(data)
        except KeyboardInterrupt:
            if shielded:
                running.communicate()
            raise
        return Finished(running.returncode, stdout, stderr.decode(errors="replace"))

    def run(self, *args: str, **options: Any) -> bytes:
        finished = self.attempt(*args, **options)
        if finished.status:
            raise GitError(args[0], finished.stderr)
        return finished.stdout

    def text(self, *args: str, **options: Any) -> str:
        return os.fsdecode(self.run(*args, **options)).removesuffix("\n")

    def optional(self, *args: str) -> str | None:
        """The answer to a question whose exit status 1 means "there is none"."""
        finished = self.attempt(*args)
        if finished.status not in (0, 1):
            raise GitError(args[0], finished.stderr)
        return None if finished.status else os.fsdecode(finished.stdout).removesuffix("\n")

    def optional_id(self, *args: str) -> ObjectId | None:
        """The object that a command names, or None if its exit status says that there is none."""
        return ObjectId(self.optional(*args) or "") or None

    def ids(self, *args: str, **options: Any) -> list[ObjectId]:
        """The objects that a command lists."""
        return list(map(ObjectId, self.text(*args, **options).split()))

    def fetch(self, remote: str, wanted: Iterable[str], *options: str, problem: str) -> None:
        """Fetch refspecs or object ids in one request, and report git's progress.

        Raises FetchError, whose message opens with the sentence `problem`.
        """
        args = (
            *("fetch", "--progress", "--no-tags", "--no-write-fetch-head", "--no-prune"),
            *("--recurse-submodules=no", "--stdin", *options, "--", remote),
        )
        with tempfile.TemporaryFile() as request:
            request.write(lines(wanted))
            request.seek(0)
            running = self._start(args, istream=request, with_stdout=False)
        complaints, rest = [], b""
        with stage("Fetching", may_prompt=True) as fetching:
            while chunk := running.stderr.read1():
                *whole, rest = re.split(rb"[\r\n]", rest + chunk)
                for line in (raw.decode(errors="replace").strip() for raw in whole):
                    if counted := _COUNTED.search(line):
                        fetching.update(int(counted[2]), int(counted[3]), counted[1].lower())
                    elif _METER.match(line):
                        fetching.may_prompt = False
                    elif line:
                        complaints.append(line)
            if running.proc.wait():
                said = "\n".join(complaints)
                is_offline = "GIT_ALLOW_PROTOCOL" in self._git.environment()
                advice = " Drop --offline." if is_offline and "not allowed" in said else ""
                raise FetchError(f"{problem}{advice}\n{said}")

    def commits_named(self, names: Collection[str]) -> dict[str, ObjectId]:
        """The commit of each whole SHA, tag or ref that the repository has."""
        request = lines(f"{name}^{{commit}}" for name in names)
        rows = self.text("cat-file", "--batch-check", stdin=request) if names else ""
        found = zip(names, map(str.split, rows.splitlines()), strict=True)
        return {name: ObjectId(row[0]) for name, row in found if row[1] == "commit"}

    def settings(self, *options: str) -> list[tuple[str, str]]:
        """The keys and values that `git config --list` gives. A key with no value is true."""
        listed = self.attempt("config", "--list", "-z", *options).stdout
        rows = (row.partition("\n") for row in fields(listed))
        return [(key, value if has_value else "true") for key, has_value, value in rows]

    def object(self, name: str) -> tuple[str, bytes] | None:
        """An object's id and content, through one long-lived `cat-file --batch`."""
        with suppress(ValueError):
            found, _, _, data = self._git.get_object_data(name)
            return os.fsdecode(found), data
        return None

    def object_id(self, name: str) -> str | None:
        with suppress(ValueError):
            return os.fsdecode(self._git.get_object_header(name)[0])
        return None

    def close(self) -> None:
        self._git.clear_cache()

    def _start(self, args: tuple[str, ...], **options: Any) -> Any:
        log.debug("git %s", without_credentials(shlex.join(args)))
        try:
            return self._git.execute(["git", *self._options, *args], as_process=True, **options)
        except git.GitCommandNotFound as error:
            raise ExternalError("git is not on PATH. Install git 2.39 or later.") from error


def git_version() -> tuple[int, ...]:
    return _version_on(os.environ.get("PATH"))


@cache
def _version_on(path: str | None) -> tuple[int, ...]:
    words = Git(Path("/")).text("version")
    return tuple(int(part) for part in re.findall(r"\d+", words)[:3])


def shallow_commits(git_dir: Path) -> set[ObjectId]:
    """The commits of a repository whose parents have not been fetched."""
    shallow = git_dir / "shallow"
    return set(map(ObjectId, shallow.read_text().split())) if shallow.exists() else set()


def remove_stale_locks(git_dir: Path, *patterns: str) -> None:
    """Remove the lock files of a git that was killed. One that outlived its syncer may finish."""
    for lock in [found for pattern in patterns for found in git_dir.glob(pattern)]:
        if _is_held(lock):
            log.info("Waiting for the git that holds %s", lock)
            while _is_held(lock):
                time.sleep(_LOCK_POLL_SECONDS)
        lock.unlink(missing_ok=True)


def _is_held(lock: Path) -> bool:
    import psutil

    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.name() == "git" and any(f.path == str(lock) for f in process.open_files()):
                return True
    return False


def for_each_core(items: Sequence[T]) -> list[Sequence[T]]:
    """Cut some work into a run for each core, if it is enough to pay for more processes."""
    runs = max(1, min(os.cpu_count() or 1, len(items) // _WORTH_A_PROCESS))
    return [items[len(items) * n // runs : len(items) * (n + 1) // runs] for n in range(runs)]


def lines(items: Iterable[str]) -> bytes:
    return os.fsencode("".join(f"{item}\n" for item in items))


def nul_ended(items: Iterable[str]) -> bytes:
    """Join the input of a `-z` command."""
    return os.fsencode("".join(f"{item}\0" for item in items))


def fields(output: bytes) -> list[str]:
    """Split the output of a `-z` command."""
    return os.fsdecode(output).split("\0")[:-1]


_HELPER = (
    '!f() { test "$1" != get || '
    'printf "username=x-access-token\\npassword=%s\\n" "${GITHUB_TOKEN:-$GH_TOKEN}"; }; f'
)


def has_token() -> bool:
    return any(os.environ.get(name, "").strip() for name in GITHUB_TOKENS)


def token_environment(settings: Iterable[str]) -> dict[str, str]:
    """A person's own credential helper comes first. In a workflow, the token that we were given."""
    server = os.environ.get("GITHUB_SERVER_URL", "").rstrip("/") or "https://github.com"
    added = [(f"credential.{server}.helper", _HELPER)]
    if os.environ.get("GITHUB_ACTIONS") == "true":
        # An empty value drops the earlier ones, such as the token that actions/checkout left.
        added = [(f"http.{server}/.extraheader", ""), (f"credential.{server}.helper", ""), *added]
    elif any(key.startswith("credential.") and key.endswith(".helper") for key in settings):
        return {}
    return with_settings({}, last=added)


def with_settings(
    env: Mapping[str, str], first: Settings = (), last: Settings = ()
) -> dict[str, str]:
    """An environment with git's settings before and after its own. A token must reach no file."""
    whole = {**os.environ, **env}
    own = (
        (whole[f"GIT_CONFIG_KEY_{index}"], whole[f"GIT_CONFIG_VALUE_{index}"])
        for index in range(int(whole.get("GIT_CONFIG_COUNT") or 0))
    )
    settings = [*first, *own, *last]
    env = {**env, "GIT_CONFIG_COUNT": str(len(settings))}
    for index, (key, value) in enumerate(settings):
        env |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
    return env


def read_commits(git: Git, *args: str, revisions: Iterable[str] = ()) -> list[Commit]:
    return parse_commits(list_commits(git, *args, revisions=revisions))


def list_commits(git: Git, *args: str, revisions: Iterable[str] = ()) -> bytes:
    return _list(git, "%H %T %P %an %ae %ad %ct %s %B", args, revisions)


def parse_commits(output: bytes) -> list[Commit]:
    records = _records(output)
    return [
        Commit(
            ObjectId(commit),
            ObjectId(tree),
            tuple(map(ObjectId, parents.split())),
            Author(name, email, date),
            int(committed),
            subject,
            # GitHub's editor ends lines in CRLF, which `git cherry-pick -x` does not keep either.
            message.replace("\r\n", "\n"),
        )
        for commit, tree, parents, name, email, date, committed, subject, message in records
    ]


def list_summaries(git: Git, *args: str) -> bytes:
    return _list(git, "%H %P %ct %ce %s", args, ())


def parse_summaries(output: bytes) -> list[Summary]:
    # A year of LLVM passes through here at every start, so the ids are not wrapped one by one.
    records: Iterable[list[Any]] = _records(output)
    return [
        Summary(commit, parents.split(), int(date), email, subject)
        for commit, parents, date, email, subject in records
    ]


def _list(git: Git, layout: str, args: tuple[str, ...], revisions: Iterable[str]) -> bytes:
    return git.run(
        *("rev-list", "--stdin", "--no-commit-header", "--date=raw"),
        f"--format={'%x00'.join(layout.split())}%x00%x00%x01",
        *args,
        stdin=lines(revisions),
    )


def _records(output: bytes) -> Iterable[list[str]]:
    records = output.decode(errors="surrogateescape").split(END_OF_RECORD.decode())
    return (record.split("\0") for record in records[:-1])
