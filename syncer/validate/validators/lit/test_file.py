"""What a lit test's path and RUN lines say: whether it is a test, and which tools it needs."""

import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from syncer.files import stat_key

UTILITIES = frozenset({"FileCheck", "not", "count", "llvm-config"})
"""LLVM's lit configuration wants these even for one test."""

LITS_OWN_SUITE = "prepare-check-lit"
"""The target that copies lit's own tests into the build, from where they are run."""
FAILED_LINE = "syncer-failed-line-"

_COMMAND = re.compile(r"\b(?:RUN|DEFINE|REDEFINE):(.*)")
# As in lit's own substitutions, a name is no tool where it is part of an option or a path.
_PROGRAM = re.compile(r"(?<![\w.^/<=%{-])%?([A-Za-z][\w.+-]*)(?![\w./:%])")
_PLUGIN = re.compile(r"/(?:lib)?([\w+-]+)%(?:shlibext|pluginext)")
_STAGE = re.compile(r"(?:^|[|;&(])\s*(?:(?:not|--crash|env|!|\w+=\S*)\s+)*%?([\w.+-]+)(?=\s|$)")
_QUOTED = re.compile(r"""'[^']*'|"[^"]*\"""")
_TOOL_UNDER_TEST = re.compile(
    r"llc|opt|lli|lld|ld\.lld|bugpoint|dsymutil|yaml2obj|obj2yaml|clang|flang"
    r"|(llvm|mlir|rocmlir|clang)-(?!lit$|config$|tblgen$)[\w-]+"
)
_ALIASES = {"clang_cc1": "clang", "clangxx": "clang", "llc_dwarf": "llc"}
_LABEL = re.compile(r"([\w-]+)-LABEL: (?:name: |[^@\n]*@|\{\{.*?}})?[\"']?([\w.$]+)")
_SUPPORT_FILE = re.compile(r"(.*?)/(?:Inputs/.*|lit\.[^/]*cfg[^/]*)")


def directory_served_by(path: str) -> str | None:
    """For an input of tests or a lit configuration, the directory of those tests."""
    found = _SUPPORT_FILE.fullmatch(path)
    return found[1] if found else None


def label_in(line: str) -> tuple[str, str] | None:
    """The prefix of a LABEL check, and the function that it names."""
    found = _LABEL.search(line)
    return (found[1], found[2]) if found else None


def command_lines(file: Path) -> str:
    """The lines of a test that hold its commands. The rest may be megabytes of check lines."""
    return _command_lines(file, stat_key(file))


@lru_cache(maxsize=1 << 15)
def _command_lines(file: Path, _version: object) -> str:
    rows = file.read_bytes().split(b"\n") if file.is_file() else []
    kept = (row for row in rows if b"RUN:" in row or b"DEFINE:" in row)
    return b"\n".join(kept).decode(errors="replace")


def going_on_after_failures(test: bytes) -> bytes:
    """A test in which a failing RUN line prints its number, and lets the next one run."""
    rows = test.split(b"\n")
    for index, row in enumerate(rows):
        command = row.partition(b"RUN:")[2].strip()
        if command and not command.endswith(b"\\"):
            rows[index] = row.rstrip() + f" || echo {FAILED_LINE}{index + 1}".encode()
    return b"\n".join(rows)


def run_lines(text: str) -> Iterator[str]:
    """Each command of a test, with its continued lines joined."""
    command = ""
    for line in _COMMAND.findall(text):
        command += f" {line.strip()}"
        if command.endswith("\\"):
            command = command.removesuffix("\\")
        else:
            yield command.strip()
            command = ""


def possible_targets(text: str) -> set[str]:
    """Every word of a test's commands that could name a program or a plug-in to build."""
    commands = "\n".join(run_lines(text))
    names = {_ALIASES.get(n, n) for n in _PROGRAM.findall(commands) + _PLUGIN.findall(commands)}
    # ld.lld is a link that building lld makes.
    return names | {"lld"} if "ld.lld" in names else names


def tools_under_test(text: str) -> set[str]:
    """The compilers and other LLVM tools that a test starts."""
    stages = (name for line in run_lines(text) for name in _STAGE.findall(_QUOTED.sub("''", line)))
    return set(filter(is_tool_under_test, (_ALIASES.get(name, name) for name in stages)))


def is_tool_under_test(name: str) -> bool:
    """Whether a program must come from the build, as opposed to a utility such as FileCheck."""
    return bool(_TOOL_UNDER_TEST.fullmatch(name))
