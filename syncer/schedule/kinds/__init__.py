"""The kinds of scheduled branch. A branch's name tells its kind."""

from syncer.schedule.desired import BUMPS, CURES, UNDOS, scheduled_prefix
from syncer.schedule.kinds.bump import BumpBranch
from syncer.schedule.kinds.picks import CureBranch, PickBranch
from syncer.schedule.kinds.protocol import BranchKind, RemoteTarget
from syncer.schedule.kinds.undo import UndoBranch

_BY_PREFIX: dict[str, type[BranchKind]] = {
    BUMPS: BumpBranch,
    CURES: CureBranch,
    UNDOS: UndoBranch,
    "": PickBranch,
}


def kind_of(target: RemoteTarget, branch: str) -> BranchKind:
    name = branch.removeprefix(scheduled_prefix(target.state.session.fork))
    kind = next(kind for prefix, kind in _BY_PREFIX.items() if name.startswith(prefix))
    return kind(target, branch)
