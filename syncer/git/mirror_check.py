"""Finds damage in a mirror: a quick look at its files, and a thorough check when they changed."""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

from syncer.git.command import Git, lines

_FILES = ("HEAD", "config", "packed-refs", "shallow")
_DIRECTORIES = ("refs", "reftable", "objects/info", "objects/pack")
# Each of these ends with the SHA-1 of what comes before.
_CHECKSUMMED = (".pack", ".idx", ".rev", ".bitmap", ".graph", "commit-graph", "multi-pack-index")
_CHUNK = 1 << 20


def inventory(mirror: Path) -> bytes:
    """The name, size and time of each file that git reads. It opens none of them."""
    return lines(sorted(_rows(mirror)))


def is_sound(mirror: Path, git: Git) -> bool:
    """Whether every pack has its checksum, and every ref its history.

    `git fsck` would parse each tree of a blobless clone, which takes minutes on LLVM.
    """
    files = list((mirror / "objects").rglob("*"))
    packs = [file for file in files if file.suffix == ".idx"]
    if not (
        all((mirror / name).exists() for name in ("config", "objects/pack"))
        and all(pack.with_suffix(end).exists() for pack in packs for end in (".pack", ".promisor"))
        and all(_has_its_checksum(file) for file in files if file.name.endswith(_CHECKSUMMED))
    ):
        return False
    walk = git.attempt("rev-list", "--all", "--quiet")
    return not (walk.status or walk.stderr or git.attempt("for-each-ref", "--count=1").stderr)


def _rows(mirror: Path) -> Iterator[str]:
    root = f"{mirror}/"
    paths = [root + name for name in _FILES]
    for top in _DIRECTORIES:
        for directory, _, names in os.walk(root + top):
            yield directory.removeprefix(root)
            paths += (f"{directory}/{name}" for name in names)
    for path in paths:
        try:
            found = os.lstat(path)
        except OSError:
            continue
        # git touches a pack whenever a borrower writes an object that is already in it.
        time = 0 if path.endswith(".pack") else found.st_mtime_ns
        yield f"{path.removeprefix(root)} {found.st_size} {time}"


def _has_its_checksum(path: Path) -> bool:
    checksum = hashlib.sha1(usedforsecurity=False)
    left = path.stat().st_size - checksum.digest_size
    with path.open("rb") as file:
        while left > 0 and (chunk := file.read(min(left, _CHUNK))):
            checksum.update(chunk)
            left -= len(chunk)
        return file.read() == checksum.digest()
