"""`init`: a preset, corrected by what the repository itself shows."""

import logging
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

import tomlkit

from syncer.config.file import FILE_NAME, parse_config
from syncer.config.values import repo_name
from syncer.errors import RefusedError, SyncerError, UsageError
from syncer.files import write_atomically
from syncer.fork.base import find_base
from syncer.fork.fork import Fork
from syncer.fork.session import open_session
from syncer.fork.trailers import subtree_splits
from syncer.git.mirror import is_local
from syncer.git.objects import ObjectId, under
from syncer.git.repository import Repository
from syncer.phrases import listing
from syncer.setup.build_needs import unknown_gpus

log = logging.getLogger(__name__)

_LLVM_SIGN = "llvm/CMakeLists.txt"
_TRITON_PINS = ("cmake/llvm-info.json", "cmake/llvm-build-info.json", "cmake/llvm-hash.txt")
_LLVM_MODULE = re.compile(r"\bllvm(-project)?(\.git)?/?( |$)")
_ALIASES = {"plain": "llvm"}


@dataclass(frozen=True)
class Hints:
    """What the user says, because the repository cannot."""

    typed_in: Path
    upstream: str | None = None
    url: str | None = None
    base_url: str | None = None


@dataclass(frozen=True)
class Initialised:
    """The fork that `init` configured, and its base if that was found."""

    fork: Fork
    base: ObjectId | None
    base_note: str


def presets() -> dict[str, str]:
    found = files("syncer").joinpath("presets").iterdir()
    return {
        item.name.removesuffix(".toml"): item.read_text(encoding="utf-8")
        for item in sorted(found, key=lambda item: item.name)
        if item.name.endswith(".toml")
    }


def initialise(
    repo: Repository, path: Path | None, preset: str, hints: Hints, force: bool
) -> Initialised:
    path = (path or repo.root / FILE_NAME).absolute()
    text = presets().get(_ALIASES.get(preset.lower(), preset.lower()))
    if text is None:
        raise UsageError(f"There is no preset '{preset}'. Choose from {', '.join(presets())}.")
    if path.exists() and not force:
        raise RefusedError(f"{path} exists already. Edit it, or pass --force to replace it.")
    repo.check_supported()
    document: Any = tomlkit.parse(text)
    branch, tip = _main_branch(repo, document["fork"]["branch"])
    document["fork"]["branch"] = branch
    if document["fork"]["layout"] == "pin" or (preset.lower() == "llvm" and _pins(repo, tip)):
        _fill_in_pin(document, repo, tip)
    else:
        _fill_in_copy(document, _prefix(repo, tip, document["fork"].get("prefix")))
        _drop_unknown_gpus(document, repo, tip)
    _fill_in_remotes(document, repo, hints, path.parent)
    text = tomlkit.dumps(document)
    fork = Fork(repo, parse_config(text, path), path)
    write_atomically(path, text.encode())
    return Initialised(fork, *_base(fork, tip))


def _fill_in_copy(document: Any, prefix: str | None) -> None:
    document["fork"]["layout"] = "subtree" if prefix else "plain"
    if prefix:
        document["fork"]["prefix"] = prefix
    else:
        document["fork"].pop("prefix", None)
    for argv in document["build"]["commands"]:
        if "-S" in argv:
            argv[argv.index("-S") + 1] = under("{source}", under(prefix or "", "llvm"))


def _drop_unknown_gpus(document: Any, repo: Repository, tip: ObjectId) -> None:
    """Leave out the GPUs that the fork's LLVM lacks, whose cases could only be errors."""
    gpus = document["validate"]["gpus"]
    unknown = unknown_gpus(repo, tip, document["fork"].get("prefix", ""), gpus)
    if unknown and len(unknown) < len(gpus):
        log.info("Leaving out %s, which the fork's LLVM does not have", listing(unknown))
        for gpu in unknown:
            gpus.remove(gpu)


def _pins(repo: Repository, tip: ObjectId) -> list[str]:
    """The files and submodules that may pin LLVM, the likeliest first."""
    if repo.existing(tip, [_LLVM_SIGN]):
        return []
    files = repo.existing(tip, _TRITON_PINS)
    modules = repo.submodules(tip).items()
    return [
        *(file for file in _TRITON_PINS if file in files),
        *(path for path, url in modules if _LLVM_MODULE.search(f"{path} {url}")),
    ]


def _fill_in_pin(document: Any, repo: Repository, tip: ObjectId) -> None:
    """Name the pin that the fork has. Triton has kept its pin in different files over time."""
    table, found = document["fork"], _pins(repo, tip)
    if table["layout"] != "pin":
        table["layout"] = "pin"
        document["build"] = tomlkit.parse(presets()["iree"])["build"]
        del document["validate"]["validators"]
    if not found:
        return
    file = table["pin_file"] if table.get("pin_file") in found else found[0]
    keys = {"pin_file": file, "pin_key": "llvm_hash" if file.endswith(".json") else None}
    keys["pin_build_file"] = _TRITON_PINS[1] if found[:2] == list(_TRITON_PINS[:2]) else None
    for key, value in keys.items():
        if table.get(key) != value:
            table.pop(key, None)
            table.update({key: value} if value else {})


def _main_branch(repo: Repository, usual: str) -> tuple[str, ObjectId]:
    remote = f"refs/remotes/{repo.home_remote}/"
    default = (repo.symbolic_ref(f"{remote}HEAD") or "").removeprefix(remote)
    current = (repo.symbolic_ref("HEAD") or "").removeprefix("refs/heads/")
    # A fork of LLVM often keeps upstream's `main` beside its own branch, so that comes late.
    for name in (default, "" if usual == "main" else usual, current, "main", "master"):
        if name and (tip := repo.branch_tip(name) or repo.resolve(remote + name)):
            return name, tip
    raise UsageError("Cannot tell the fork's main branch. Check it out, and run init again.")


def _prefix(repo: Repository, tip: ObjectId, usual: str | None) -> str | None:
    """Where the fork keeps its copy of upstream. None if the fork is itself that copy."""
    if usual and repo.existing(tip, [usual]):
        return usual
    if repo.existing(tip, [_LLVM_SIGN]):
        return None
    tops = repo.directories(tip)
    nested = [under(top, name) for top in tops for name in repo.directories(tip, top)]
    if copies := repo.existing(
        tip, [under(directory, _LLVM_SIGN) for directory in (*tops, *nested)]
    ):
        return copies[0].removesuffix(f"/{_LLVM_SIGN}")

    def subtrees() -> list[str] | None:
        syncs = repo.commits("--fixed-strings", "--grep=git-subtree-dir:", tip)
        named = {prefix for sync in syncs for prefix in subtree_splits(sync.message)}
        return repo.existing(tip, named) or None

    found = repo.searching_deeper(subtrees) or []
    return min(found, key=lambda prefix: "llvm" not in prefix.lower(), default=None)


def _fill_in_remotes(document: Any, repo: Repository, hints: Hints, config_dir: Path) -> None:
    def from_home(place: str) -> str:
        is_relative = is_local(place) and not place.startswith(("file://", "/", "~"))
        return os.path.relpath(hints.typed_in / place, config_dir) if is_relative else place

    upstream, remote = document["upstream"], repo.remotes.get("upstream")
    if hints.upstream:
        upstream["repo"] = hints.upstream
    elif remote and not is_local(remote) and "base" not in document:
        with suppress(ValueError):
            upstream["repo"] = repo_name(remote)
    if hints.url:
        upstream["url"] = from_home(hints.url)
    elif remote and is_local(remote):
        upstream["url"] = remote
    if hints.base_url:
        document.setdefault("base", tomlkit.table())["url"] = from_home(hints.base_url)


def _base(fork: Fork, tip: ObjectId) -> tuple[ObjectId | None, str]:
    """The base and how it was found, or why it was not: the config is written either way."""
    try:
        if found := fork.layout.base_without_fetching(tip):
            return found[0], f"from {found[1]}"
        with open_session(fork) as session:
            base = find_base(session, tip)
        return base.commit, f"from {base.found_by}"
    except SyncerError as error:
        return None, str(error)
