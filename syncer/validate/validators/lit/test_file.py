"""What a lit test's path and RUN lines say: whether it is a test, and which tools it needs."""

import re
from collections.abc import Iterator

UTILITIES = frozenset({"FileCheck", "not", "count", "llvm-config"})
"""LLVM's lit configuration wants these even for one test."""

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
