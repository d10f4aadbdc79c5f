"""The GitHub workflows that `init` writes into a fork."""

from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

from syncer.errors import RefusedError, UsageError
from syncer.files import write_atomically


def workflows() -> dict[str, bytes]:
    found = files("syncer").joinpath("presets/workflows").iterdir()
    return {
        item.name.removeprefix("syncer-").removesuffix(".yml"): item.read_bytes()
        for item in sorted(found, key=lambda item: item.name)
    }


def plan_workflows(root: Path, names: Sequence[str], force: bool) -> dict[Path, bytes]:
    shipped, planned = workflows(), {}
    for name in map(str.lower, names):
        if name not in shipped:
            raise UsageError(f"There is no workflow '{name}'. Choose from {', '.join(shipped)}.")
        path = root / f".github/workflows/syncer-{name}.yml"
        if path.exists() and not force and path.read_bytes() != shipped[name]:
            raise RefusedError(f"{path} exists already. Edit it, or pass --force to replace it.")
        planned[path] = shipped[name]
    return planned


def write_workflows(planned: dict[Path, bytes]) -> None:
    for path, content in planned.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, content)
