"""Reading the commit statuses that the first release wrote, whose facts are partly in English."""

import re

from syncer.config.validators import BUILD
from syncer.github.commits import CommitStatus
from syncer.validate.results import Level, Status
from syncer.validate.store.records import GpuRecord, Phase, RunRecord

_GPU_STATUS = re.compile(
    r"[^:]*(?:: (.*))? \[([0-9a-f]{8})\.(passed|failed|error)\.(?:(compiled|emulated|gpu)|none)\]"
)
_RUN_STATUS = re.compile(r"(.*) \[([0-9a-f]{8})\.([0-9]{1,6})\.([\w-]{1,40})\]", re.ASCII)
_PASSES = re.compile(r"Passed at level (compiled|emulated|gpu) on (.*)")
_CLAIMED, _NEVER_APPEARED = "Starting", "It was accepted, but its run cannot be found"


def read_gpu(description: str) -> GpuRecord | None:
    found = _GPU_STATUS.fullmatch(description)
    if not found:
        return None
    tally = dict(re.findall(r"([\w-]+) (\d+/\d+)", found[1] or ""))
    mix = re.findall(r"(\d+) at (compiled|emulated|gpu)", found[1] or "")
    # That release blamed the branch for any failed build, so such a build is tried again.
    status = Status.ERROR if BUILD in tally else Status(found[3])
    level = Level(found[4]) if found[4] and status is not Status.ERROR else None
    return GpuRecord(found[2], status, level, tally, {Level(at): int(number) for number, at in mix})


def read_run(status: CommitStatus, settings: str) -> RunRecord | None:
    found = _RUN_STATUS.fullmatch(status.description)
    if not found or found[2] != settings:
        return None
    words, passes = found[1], _PASSES.fullmatch(found[1])
    phases: dict[str, Phase] = {
        "pending": "claimed" if words == _CLAIMED else "started",
        "success": "passed",
        "failure": "failed",
        "error": "error" if status.url else "lost" if words == _NEVER_APPEARED else "refused",
    }
    return RunRecord(
        attempt=int(found[3]),
        ticket=found[4],
        phase=phases.get(status.state, "error"),
        words=words,
        url=status.url,
        claimed_at=status.created,
        level=Level(passes[1]) if passes else None,
        passed_on=tuple(re.findall(r"gfx\w+", passes[2])) if passes else (),
    )


def is_claim(description: str) -> bool:
    found = _RUN_STATUS.fullmatch(description)
    return found is not None and found[1] == _CLAIMED
