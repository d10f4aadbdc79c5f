"""Reads what a failed build lacks from the errors of gcc, clang, linkers, TableGen and CMake."""

import re
from dataclasses import dataclass, replace
from typing import Literal

Kind = Literal["name", "symbol", "file", "other"]
"""A name lacks the declaration that its use needs, and a symbol lacks its definition."""


@dataclass(frozen=True)
class Diagnostic:
    """One error of a build. Its paths are as the log gives them."""

    kind: Kind
    name: str = ""
    scope: str = ""
    """The class or namespace in which the name was sought."""
    path: str = ""
    line: int = 0
    related: tuple[str, ...] = ()
    """The files that its notes name, and those that include its own."""


_COLOUR = re.compile(r"\x1b\[[\d;]*[mK]")
_QUOTES = str.maketrans(dict.fromkeys("\u2018\u2019`", "'"))
_LONGEST_LINE = 2000
_PLACED = re.compile(
    r"(?P<path>[^\s:][^:]*):(?P<line>\d{1,9}):(?:\d+:)? +(?:fatal )?(?P<error>error: )?(?P<text>.*)"
)
_INCLUDED_FROM = re.compile(r"(?:In file included|Included| +) from ([^:]+):\d+")
_QUOTED = r"'(?P<name>[^']+)'"
_SCOPE = r"'(?P<scope>[^']+)'"
_AKA = r"(?: [{(]aka '[^']+'[})])?"
_FORMS: tuple[tuple[Kind, str], ...] = (
    # gcc, clang, TableGen, CMake, ninja and make
    ("file", r"^(?P<name>\S+): No such file or directory"),
    ("file", rf"{_QUOTED} file not found"),
    ("file", rf"[Cc]ould not find include file {_QUOTED}"),
    ("file", r"Cannot find source file: (?P<name>\S+)"),
    ("file", rf"{_QUOTED}, needed by '[^']+'(?:, missing and no known rule|\.)"),
    # GNU ld, lld and mold
    ("symbol", rf"undefined reference to {_QUOTED}"),
    ("symbol", r"undefined (?:hidden )?symbol: (?P<name>.+)"),
    # gcc
    ("name", rf"{_SCOPE}{_AKA} (?:has no member|does not have any field) named {_QUOTED}"),
    ("name", rf"{_QUOTED} (?:is not a member of|in(?: namespace)?) {_SCOPE}"),
    ("name", rf"{_QUOTED} (?:was not declared|has not been declared|undeclared|does not name)"),
    ("name", rf"{_QUOTED} (?:marked '\w+', but|is (?:a )?(?:private|protected)|is not a templ)"),
    (
        "name",
        rf"(?:no declaration matches|arguments to function|declaration of function) {_QUOTED}",
    ),
    # gcc and clang
    ("name", rf"no matching [\w ]+ (?:call to|initialization of) {_QUOTED}"),
    ("name", rf"(?:incomplete type|undefined template|unknown type name) {_QUOTED}"),
    # clang
    ("name", rf"no (?:member|type|template) named {_QUOTED}(?: in (?:namespace )?{_SCOPE})?"),
    ("name", rf"(?:undeclared (?:identifier|function)|out-of-line de\w+ of) {_QUOTED}"),
    # TableGen
    ("name", rf"(?:Couldn't find (?:multi)?class|Variable not defined:|access field) {_QUOTED}"),
    ("name", rf"Value {_QUOTED} unknown"),
)
_PATTERNS = [(kind, re.compile(form)) for kind, form in _FORMS]
_WITHOUT_PLACE = re.compile("undefined |needed by|Cannot find source file")
_TEMPLATE_ARGUMENTS = re.compile(r"<[^<>]*>|\[[^\[\]]*\]|\(anonymous namespace\)")
_LAST_NAME = re.compile(r"(?:(\w+)::)?~?([A-Za-z_]\w*)\W*$")


def read_diagnostics(log: str) -> list[Diagnostic]:
    """Read the errors of a build's log, in order and without repeats."""
    text = _COLOUR.sub("", log).translate(_QUOTES)
    text = re.sub(r"(Cannot find source file:)\s+", r"\1 ", text)
    found: list[Diagnostic] = []
    before: list[str] = []
    for row in (row[:_LONGEST_LINE] for row in text.splitlines()):
        if including := _INCLUDED_FROM.match(row):
            before.append(including[1])
        elif (placed := _PLACED.match(row)) and placed["error"]:
            place = replace(
                _classify(placed["text"]), path=placed["path"], line=int(placed["line"])
            )
            found.append(replace(place, related=tuple(before)))
            before = []
        elif _WITHOUT_PLACE.search(row) and (unplaced := _classify(row)).kind in ("symbol", "file"):
            found.append(unplaced)
        elif placed and placed["text"].startswith("note:") and found:
            related = dict.fromkeys((*found[-1].related, placed["path"]))
            found[-1] = replace(found[-1], related=tuple(related))
        elif placed and placed["text"].startswith("required "):
            before.append(placed["path"])
    return list(dict.fromkeys(found))


def _classify(message: str) -> Diagnostic:
    for kind, pattern in _PATTERNS:
        if not (match := pattern.search(message)):
            continue
        if kind == "file":
            return Diagnostic(kind, match["name"])
        scope, name = _last_name(match["name"])
        if name:
            return Diagnostic(
                kind, name, scope or _last_name(match.groupdict().get("scope") or "")[1]
            )
    return Diagnostic("other")


def _last_name(declaration: str) -> tuple[str, str]:
    """Split a declaration such as `int ns::Class<T>::name(int) const` into scope and name."""
    removed = 1
    while removed:
        declaration, removed = _TEMPLATE_ARGUMENTS.subn("", declaration)
    match = _LAST_NAME.search(declaration.partition("(")[0])
    return (match[1] or "", match[2]) if match else ("", "")
