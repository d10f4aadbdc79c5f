"""Building a commit in a worktree that is kept for the purpose."""

import logging
import shlex
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from syncer.config.validators import BUILD, BuildTable
from syncer.files import digest, exclusive, expand_home, keep_newest
from syncer.fork.fork import Fork
from syncer.fork.pin import read_pin
from syncer.git.checkout import check_out
from syncer.git.objects import ObjectId, short
from syncer.git.worktree import DISCARDED
from syncer.validate.machines import BrokenError, Call, Machines, check_machine, headline
from syncer.validate.results import Result, Status
from syncer.validate.toolchain import remove_tools
from syncer.validate.validator import fill_in

log = logging.getLogger(__name__)

_KEPT_LOGS = 50
_MAX_LOG_BYTES = 1 << 28


class BuildSite:
    def __init__(self, fork: Fork) -> None:
        self._fork = fork
        named = fork.config.build and fork.config.build.directory
        home = fork.config_path.parent / expand_home(named) if named else None
        self._home = (home or fork.state_directory / "build").resolve()
        self.source = self._home / "source"
        self.output = self.source / "build"

    @contextmanager
    def at(self, commit: ObjectId) -> Iterator[None]:
        """The worktree stays at the commit for the block, whatever other runs want."""
        with exclusive(self._home / "mutex", "the build worktree"):
            log.info("Checking out %s in %s", short(commit), self.source)
            if work := check_out(self._fork.repo, self.source, commit):
                log.warning(
                    "Your changes in the build worktree were undone, and kept as commit %s (%s).",
                    short(work),
                    DISCARDED,
                )
            yield

    def build(
        self, table: BuildTable, commit: ObjectId, machines: Machines
    ) -> tuple[Path, Result | None]:
        """The log, and a result if the build did not succeed."""
        path = self._home / "logs" / f"{short(commit)}-{time.strftime('%Y%m%d-%H%M%S')}.log"
        path.parent.mkdir(exist_ok=True)
        self.output.mkdir(exist_ok=True)
        last, this = self._home / "last-build", f"{commit} {digest(table.commands)}"
        if not last.exists() or last.read_text() != this:
            remove_tools(self.output)
            last.write_text(this)
        keep_newest(path.parent.glob("*.log"), _KEPT_LOGS - 1)
        log.info("Building %s. The log is %s", short(commit), path)
        values: dict[str, object] = {
            "source": self.source,
            "build": self.output,
            "fork": self._fork.config_path.parent,
        }
        if self._fork.is_pinned:
            values["pin"] = read_pin(self._fork.as_bumped, commit).commit
            values["pin_url"] = self._fork.base_url
        deadline = time.monotonic() + table.timeout
        with path.open("ab", buffering=0) as file:
            for words in table.commands:
                argv = [fill_in(word, values) for word in words]
                limit = max(deadline - time.monotonic(), 0.001)
                failure = self._step(argv, limit, file, machines)
                log.info("done.", extra={"meter": True})
                if failure:
                    return path, failure
        return path, None

    def _step(
        self, argv: list[str], limit: float, file: IO[bytes], machines: Machines
    ) -> Result | None:
        def record(chunk: bytes) -> None:
            if file.tell() < _MAX_LOG_BYTES:
                file.write(chunk)
            if last := chunk.strip().rpartition(b"\n")[2]:
                log.info(
                    "%s", last[:300].decode(errors="replace"), extra={"meter": True, "due": False}
                )

        command = f"cd {shlex.quote(str(self.source))} && {shlex.join(argv)}"
        file.write(f"$ {command}\n".encode(errors="replace"))
        program = Path(argv[0]).name
        try:
            ended = machines.run(Call(argv, self.source, limit, watch=record))
            if ended.status == 0:
                return None
            check_machine(ended.log)
            if ended.status is None or "Killed signal terminated program" in ended.log:
                raise BrokenError(f"{program} ran out of time or memory", ended.log)
            status, detail, excerpt = Status.FAILED, headline(program, ended), ended.log
        except BrokenError as error:
            status, detail, excerpt = Status.ERROR, str(error), error.log
        return Result(BUILD, None, BUILD, status, detail=detail, log=excerpt, command=command)
