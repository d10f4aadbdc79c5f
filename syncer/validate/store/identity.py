"""What a stored result depends on, as digests. A result counts while they stay the same."""

import hashlib
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

from syncer.config.validators import RecipeTable
from syncer.errors import UsageError
from syncer.files import digest, stat_key

MAX_NAMED_FILES = 500_000

_MOST_FILES_READ = 1000
_PATH = re.compile(r"""(>\s*["']?)?((?:\{fork}|(?<![\w.}/$)])/)[^\s"'`;&|<>(),:=]*)""")
_WILDCARD = re.compile(r"/[^/]*[*?\[{$].*")
_PROGRAM_NAME = re.compile(r"(?<![\w./{}+-])[A-Za-z][\w.+-]*(?![\w./{}+-])")
_HOST_COMPILER = ("CC", "CXX", "CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS")
_NOT_INPUTS = (".git", "__pycache__", ".pytest_cache")


@dataclass(frozen=True)
class Identity:
    """Digests of what a result depends on."""

    portable: str
    """A digest of what is the same on every machine, so that a commit status can hold it."""
    machine: str
    """A digest of what only this machine sees: a time limit, or a script outside the fork."""
    programs: str = ""
    """A digest of the programs on PATH that a command names, with a build's host compiler."""
    installed: float = field(default=0, compare=False)
    """When the newest of those programs last changed."""

    @classmethod
    def of(cls, portable: object, machine: object = None) -> "Identity":
        return cls(digest(portable), digest(machine))

    def with_programs(
        self, words: Iterable[str], variables: Mapping[str, str] | None = None
    ) -> "Identity":
        """This identity, also depending on each program on PATH that the words or variables name.

        A word may be a whole script for a shell, so every name in it counts.
        """
        values = list((variables or {}).values())
        names = {name for text in (*words, *values) for name in _PROGRAM_NAME.findall(text)}
        names.update(word for value in values for word in value.split() if word.startswith("/"))
        files = sorted({Path(found).resolve() for found in map(shutil.which, names) if found})
        programs = digest([variables, [stat_key(file)[:3] for file in files]])
        newest = max((file.stat().st_ctime for file in files), default=0)
        return replace(self, programs=programs, installed=newest)


def recipe_identity(recipe: RecipeTable | None, config_dir: Path) -> Identity:
    """The identity of whatever a recipe builds from a given tree."""
    commands = recipe.commands if recipe else ()
    # Another directory in a build's command is an SDK or a cache.
    words = [word for argv in commands for word in argv]
    files = named_files(words, config_dir, any_directory=False)
    identity = Identity.of((commands, files.portable), machine=files.machine)
    if recipe is None:
        return identity
    compiler = {"CC": "cc", "CXX": "c++"} | {
        n: os.environ[n] for n in _HOST_COMPILER if n in os.environ
    }
    return identity.with_programs(words, compiler)


def named_files(words: Iterable[str], config_dir: Path, any_directory: bool) -> Identity:
    """The state of the files that a command names outside the tree under test.

    A path counts wherever it stands in a word, unless the shell redirects output to it. A directory
    stands for its files if it is in the fork or, with `any_directory`, if it is a whole word.
    """
    contents: dict[str, str] = {}
    stamps: list[object] = []
    config_dir = config_dir.resolve()
    for path, is_whole_word in _named_paths(words, config_dir):
        is_in_fork = path.is_relative_to(config_dir)
        with suppress(OSError):  # a long word is no file's name
            files = [path] if path.is_file() else []
            if path.is_dir() and (is_in_fork or (any_directory and is_whole_word)):
                files = _files_below(path)
            if is_in_fork and len(files) <= _MOST_FILES_READ:
                contents |= {str(f.relative_to(config_dir)): content_digest(f) for f in files}
            else:
                stamps += map(stat_key, files)
    return Identity.of(contents, machine=stamps)


def _named_paths(words: Iterable[str], config_dir: Path) -> Iterator[tuple[Path, bool]]:
    """Each path that the words may name, and whether it is a whole word."""
    for word in words:
        # A path with spaces runs to the end of its word.
        texts = [word, word.partition("=")[2]]
        texts += (path for redirect, path in _PATH.findall(word) if not redirect)
        for text in dict.fromkeys(texts):
            if text.startswith(("{fork}", "/")):
                literal = _WILDCARD.sub("", text).replace("{fork}", str(config_dir))
                if literal.strip("/"):
                    yield Path(os.path.normpath(literal)), text == word


def _files_below(directory: Path) -> list[Path]:
    def walk() -> Iterator[Path]:
        for parent, directories, names in os.walk(directory):
            directories[:] = [name for name in directories if name not in _NOT_INPUTS]
            yield from (Path(parent, name) for name in names if name not in _NOT_INPUTS)

    files = list(islice(walk(), MAX_NAMED_FILES + 1))
    if len(files) > MAX_NAMED_FILES:
        raise UsageError(
            f"A command in the config names {directory}, which holds more than the limit of "
            f"{MAX_NAMED_FILES:,} files. Name the files or directories in it that it reads."
        )
    return sorted(files)


def content_digest(path: Path) -> str:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
    return ""
