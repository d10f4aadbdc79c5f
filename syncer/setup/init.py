"""`init`: a preset, corrected by what the repository itself shows."""

import logging
import os
from contextlib import suppress
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

import tomlkit

from syncer.config.file import FILE_NAME, parse_config
from syncer.config.values import inner_path, repo_name
from syncer.errors import RefusedError, SyncerError, UsageError
from syncer.files import write_atomically
from syncer.fork.base import find_base
from syncer.fork.fork import Fork
from syncer.fork.layout import LAYOUTS
from syncer.fork.session import open_session
from syncer.git.command import FetchError
from syncer.git.mirror import is_local
from syncer.git.objects import ObjectId, under
from syncer.git.repository import Repository
from syncer.phrases import listing
from syncer.setup.build_needs import unknown_gpus
from syncer.setup.layout_guess import (
    LLVM_NAME,
    LLVM_SIGN,
    LayoutGuesser,
    UpstreamProbe,
    build_file_beside,
    probe_tracking_branches,
    probe_url,
)

log = logging.getLogger(__name__)

_ADVICE = "If it is wrong, run the same command with --force, and --layout, --prefix or --pin-file."
_PIN_KEYS = ("pin_file", "pin_key", "pin_build_file")


@dataclass(frozen=True)
class Hints:
    """What the user says, because the repository cannot."""

    typed_in: Path
    upstream: str | None = None
    url: str | None = None
    base_url: str | None = None
    layout: str | None = None
    prefix: str | None = None
    pin_file: str | None = None
    patches: str | None = None


@dataclass(frozen=True)
class Initialised:
    """The fork that `init` configured, and its base if that was found."""

    fork: Fork
    base: ObjectId | None
    base_note: str
    warnings: tuple[str, ...] = ()
    """Why the config may be wrong, and what to do then."""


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
    text = presets().get(preset.lower())
    if text is None:
        raise UsageError(f"There is no preset '{preset}'. Choose from {', '.join(presets())}.")
    if path.exists() and not force:
        raise RefusedError(f"{path} exists already. Edit it, or pass --force to replace it.")
    repo.check_supported()
    document: Any = tomlkit.parse(text)
    branch, tip = _main_branch(repo, document["fork"]["branch"])
    document["fork"]["branch"] = branch
    layout, place = _stated_layout(repo, tip, hints, document["fork"])
    is_given = _fill_in_remotes(document, repo, hints, path.parent, is_pin=layout == "pin")
    draft = Fork(repo, parse_config(tomlkit.dumps(document), path), path)
    probe, warnings = _probe(draft, hints) if is_given else (None, [])
    if probe:
        document["upstream"]["branch"] = probe.branch
    upstream = draft.config.upstream.repo
    guesser = LayoutGuesser(repo, tip, upstream, probe.files if probe else None)
    guess = guesser.guess(layout, place, draft.config.fork.pin_file)
    if guess.layout == "pin":
        _fill_in_pin(document, repo, tip, guess.path)
        warnings += _fill_in_patches(document, repo, tip, hints.patches, guesser)
    else:
        _fill_in_copy(document, guess.path)
        _drop_unknown_gpus(document, repo, tip)
    if guess.doubt:
        warnings.append(f"The layout is a guess. {guess.doubt} {_ADVICE}")
    elif guess.layout == "pin" and not (layout or is_given):
        warnings.append(
            "This is taken for a project that pins LLVM. To follow the project's own upstream "
            "instead, run the same command with --force and --upstream OWNER/NAME."
        )
    is_pin = guess.layout == "pin"
    has_llvm = guesser.is_llvm if is_pin else repo.existing(tip, [under(guess.path, LLVM_SIGN)])
    if not has_llvm and _drop_llvms_build(document):
        warnings.append(
            f"The preset's [build] is meant for LLVM, and this fork has no {LLVM_SIGN}, so it is "
            f"left out. Add a [build] for {upstream}, and adapt [validate]."
        )
    text = tomlkit.dumps(document)
    config = parse_config(text, path)
    write_atomically(path, text.encode())
    fork = Fork.with_config(repo, config, path)
    return Initialised(fork, *_base(fork, tip), tuple(warnings))


def _stated_layout(
    repo: Repository, tip: ObjectId, hints: Hints, preset: Any
) -> tuple[str | None, str | None]:
    """The layout and its path, as far as the options or else the preset settle them."""
    layout = hints.layout and hints.layout.lower()
    if layout is not None and layout not in LAYOUTS:
        raise UsageError(f"There is no layout '{hints.layout}'. Choose from {', '.join(LAYOUTS)}.")
    place = None
    for option, typed, implied in (
        ("--prefix", hints.prefix, "subtree"),
        ("--pin-file", hints.pin_file, "pin"),
    ):
        if typed is None:
            continue
        if layout not in (None, implied):
            raise UsageError(f"{option} goes only with the {implied} layout. Leave one out.")
        layout, place = implied, _existing_path(repo, tip, option, typed, implied == "subtree")
    if hints.patches is not None:
        if layout not in (None, "pin"):
            raise UsageError("--patches goes only with the pin layout. Leave one out.")
        layout = "pin"
    usual = preset.get("prefix")
    if layout in (None, "subtree") and not place and usual and repo.existing(tip, [usual]):
        return "subtree", str(usual)
    return layout or ("pin" if preset["layout"] == "pin" else None), place


def _existing_path(
    repo: Repository, tip: ObjectId, option: str, typed: str, is_directory: bool
) -> str:
    with suppress(ValueError):
        path = inner_path(typed)
        if path and (entry := repo.entry(tip, path)) and entry.is_tree == is_directory:
            return path
    kind = "directory" if is_directory else "file or submodule"
    raise UsageError(
        f"The fork's main branch has no {kind} '{typed}'. Give {option} from the fork's root."
    )


def _probe(fork: Fork, hints: Hints) -> tuple[UpstreamProbe | None, list[str]]:
    """Look at the upstream that was given. The warning says why that could not be done."""
    if not (hints.upstream or hints.url) and (probe := probe_tracking_branches(fork.repo)):
        return probe, []
    try:
        return probe_url(fork.repo, fork.upstream_url), []
    except FetchError as error:
        return None, [
            "The layout and upstream's branch are not checked against upstream. Once that can be "
            f"reached, run `syncer doctor`. {error}"
        ]


def _fill_in_copy(document: Any, prefix: str) -> None:
    if document["fork"]["layout"] == "pin":
        for key in _PIN_KEYS:
            document["fork"].pop(key, None)
        document.pop("base", None)
    document["fork"]["layout"] = "subtree" if prefix else "plain"
    if prefix:
        document["fork"]["prefix"] = prefix
    else:
        document["fork"].pop("prefix", None)


def _drop_llvms_build(document: Any) -> bool:
    """Leave out a [build] that configures LLVM, and the validators that need it."""
    if "{llvm}/llvm" not in str(document["build"]["commands"]):
        return False
    del document["build"]
    names = document["validate"].get("validators", [])
    for name in {"lit", "mlir", "iree", "triton"}.intersection(names):
        names.remove(name)
        document.get("validator", {}).pop(name, None)
    return True


def _drop_unknown_gpus(document: Any, repo: Repository, tip: ObjectId) -> None:
    """Leave out the GPUs that the fork's LLVM lacks, whose cases could only be errors."""
    gpus = document["validate"]["gpus"]
    unknown = unknown_gpus(repo, tip, document["fork"].get("prefix", ""), gpus)
    if unknown and len(unknown) < len(gpus):
        log.info("Leaving out %s, which the fork's LLVM does not have", listing(unknown))
        for gpu in unknown:
            gpus.remove(gpu)


def _fill_in_pin(document: Any, repo: Repository, tip: ObjectId, file: str) -> None:
    """Name the pin that the fork has. Triton has kept its pin in different files over time."""
    table = document["fork"]
    if table["layout"] != "pin":
        table["layout"] = "pin"
        table.pop("prefix", None)
        document["validate"]["validators"] = ["lit", "conv"]
    build_file = build_file_beside(file)
    keys = {
        "pin_file": file,
        "pin_key": "llvm_hash" if file.endswith(".json") else None,
        "pin_build_file": build_file if build_file and repo.existing(tip, [build_file]) else None,
    }
    for key, value in keys.items():
        if table.get(key) != value:
            table.pop(key, None)
            table.update({key: value} if value else {})


def _fill_in_patches(
    document: Any, repo: Repository, tip: ObjectId, typed: str | None, guesser: LayoutGuesser
) -> list[str]:
    """Name the directory of patch files, if the fork has one. Returns why that may be wrong."""
    table = document["fork"]
    if typed is not None:
        found = [_existing_path(repo, tip, "--patches", typed, is_directory=True)]
    else:
        found = [] if "pin_build_file" in table else guesser.patch_directories()
    if found:
        table["patches"] = found[0]
        table.pop("pin_build_file", None)
    if not found[1:]:
        return []
    return [
        f"Each of {listing(found)} holds patches, and the first is taken. If that is wrong, run "
        "the same command with --force and --patches DIR."
    ]


def _main_branch(repo: Repository, usual: str) -> tuple[str, ObjectId]:
    remote = f"refs/remotes/{repo.home_remote}/"
    default = (repo.symbolic_ref(f"{remote}HEAD") or "").removeprefix(remote)
    current = (repo.symbolic_ref("HEAD") or "").removeprefix("refs/heads/")
    # A fork of LLVM often keeps upstream's `main` beside its own branch, so that comes late.
    for name in (default, "" if usual == "main" else usual, current, "main", "master"):
        if name and (tip := repo.branch_tip(name) or repo.resolve(remote + name)):
            return name, tip
    raise UsageError("Cannot tell the fork's main branch. Check it out, and run init again.")


def _fill_in_remotes(
    document: Any, repo: Repository, hints: Hints, config_dir: Path, is_pin: bool
) -> bool:
    """Name upstream and the base. Returns whether an option or a remote says where upstream is."""

    def from_home(place: str) -> str:
        is_relative = is_local(place) and not place.startswith(("file://", "/", "~"))
        return os.path.relpath(hints.typed_in / place, config_dir) if is_relative else place

    upstream, remote = document["upstream"], repo.remotes.get("upstream")
    # In a clone of a project that pins LLVM, that remote is usually the project's own.
    if remote and is_pin and not LLVM_NAME.search(remote):
        remote = None
    is_given = bool(hints.upstream or hints.url)
    if hints.upstream:
        upstream["repo"] = hints.upstream
    elif remote and not is_local(remote) and "base" not in document:
        with suppress(ValueError):
            upstream["repo"], is_given = repo_name(remote), True
    if hints.url:
        upstream["url"] = from_home(hints.url)
    elif remote and is_local(remote):
        upstream["url"], is_given = remote, True
    if hints.base_url:
        document.setdefault("base", tomlkit.table())["url"] = from_home(hints.base_url)
    return is_given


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
