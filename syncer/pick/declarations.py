"""Finds where C, C++ and TableGen source declares a name.

It goes by the look of a line and parses nothing, since a build tests every guess.
"""

import re

TABLEGEN = (".td", ".def")
HEADERS = (".h", ".hh", ".hpp", ".hxx", ".inc", ".inl", ".in", ".cmake", *TABLEGEN)
SOURCES = (".c", ".cc", ".cpp", ".cxx", ".cu", ".hip")

_INCLUDE = re.compile(r'^[ \t]*#?[ \t]*include[ \t]*["<]([^">\n]+)', re.MULTILINE)
_INTRODUCER = re.compile(
    r"\b(?:class|struct|union|enum|namespace|using|concept|define) +(?:[A-Z_]+ +)?$|\btypedef\b"
)
_TYPE = re.compile(r"(?:[\w:<>,*&\[\]. ]|\([^()]*\))*(?:[\w>)] |[*&] ?)(?:[\w<>]+::)*")
_STATEMENT = re.compile(r"\b(?:return|else|new|delete|case|throw|goto|if|while|for)\b|<<|&& $")
_COMMENT = re.compile(r"\s*(?:/\*|\* )|.*//")
_AFTER_DECLARED = re.compile(r" ?(?:[(;={}\[,:]|[A-Z_]+\b|$)")
_LONGEST_DECLARATION = 1000
_ACCESSOR = re.compile(r"(?:get|set|has|is)([A-Z]\w*?)(?:Attr|Mutable|AttrName)?")
_ENCODING = re.compile(r"(?:_(?:e32|e64|dpp8?|sdwa|t16|fake16|vi|gfx\w+))+$")
_KEYWORD = re.compile(
    "auto|bool|break|case|char|class|const|constexpr|double|else|enum|float|for|inline|int|long"
    "|namespace|new|nullptr|return|short|signed|sizeof|static|static_assert|static_cast|std|struct"
    "|switch|template|this|true|false|typename|unsigned|using|virtual|void|while|override|NULL"
)


def declarations(text: str, name: str, path: str) -> set[str]:
    """Each declaration of a name in a file, with its parameters, and with spaces normalised."""
    if path.endswith(TABLEGEN):
        return _records(text, name)
    found = set()
    for match in re.finditer(rf"{re.escape(name)}\b(?<!\w{re.escape(name)})", text):
        start = text.rfind("\n", 0, match.start()) + 1
        before = re.sub(r"\s+", " ", text[start : match.start()])
        if _COMMENT.match(before):
            continue
        following = text[match.end() : match.end() + _LONGEST_DECLARATION]
        if before.endswith(("(", "(*")) and re.match(r"\) ?\(", following):
            # A pointer to a function, or a function whose name is shielded from macros.
            before = before.removesuffix("*").removesuffix("(")
            following = following[1:]
        after = re.sub(r"\s+", " ", _to_end_of_parameters(following))
        if _declares(before, after, path):
            found.add(f"{before}{name}{after}".strip())
    return found


def includes(text: str) -> set[str]:
    """The names in a file's include directives."""
    return set(_INCLUDE.findall(text))


def identifiers(line: str) -> list[str]:
    """The names that a line of source uses, with the functions first."""
    code = re.sub(r'"(?:\\.|[^"\\])*"|//.*', "", line)
    names = (*re.findall(r"\b([A-Za-z_]\w\w+) ?[(<]", code), *re.findall(r"\b[A-Za-z_]\w\w+", code))
    return [name for name in dict.fromkeys(names) if not _KEYWORD.fullmatch(name)]


def _declares(before: str, after: str, path: str) -> bool:
    before = re.split(r"[;{}]|\b(?:public|private|protected):", before)[-1].lstrip()
    if _INTRODUCER.search(before):
        return True
    if not _AFTER_DECLARED.match(after) or after.startswith("::"):
        return False
    if re.fullmatch(r"(?:\w+(?: ?= ?\w+)?, )*|(?:\w+::)+|~", before):
        # An enumerator, a constructor, or a function whose type is on the line above.
        return path.endswith(HEADERS) or not after.rstrip().endswith(";")
    return bool(_TYPE.fullmatch(before)) and not _STATEMENT.search(before)


def _to_end_of_parameters(rest: str) -> str:
    """The rest of the line, and further lines while a parenthesis is open."""
    depth = 0
    for mark in re.finditer(r"[()\n{]|//", rest):
        depth += {"(": 1, ")": -1}.get(mark[0], 0)
        if mark[0] not in "()" and depth <= 0:
            return rest[: mark.end() if mark[0] == "{" else mark.start()].rstrip()
    return rest


def _records(text: str, name: str) -> set[str]:
    """The lines from which TableGen, or a table of macros, may make a name."""
    stems = {name, _ENCODING.sub("", name), name.removeprefix("OPT_")}
    if accessor := _ACCESSOR.fullmatch(name):
        word = accessor[1]
        snake = re.sub(r"(?<=[a-z\d])(?=[A-Z])", "_", word).lower()
        stems |= {name[0].upper() + name[1:], f"Feature{word}"}
        stems |= {f"${word[0].lower()}{word[1:]}", f"${snake}"}
    found = set()
    for stem in (stem for stem in stems if stem and stem in text):
        # A record's name may have a prefix that the generated one lacks: int_, or a dialect's.
        for match in re.finditer(rf"{re.escape(stem)}\b(?<![^\W_]{re.escape(stem)})", text):
            start, end = text.rfind("\n", 0, match.start()) + 1, text.find("\n", match.end())
            if not _COMMENT.match(text[start : match.start()]):
                found.add(" ".join(text[start : end if end > 0 else None].split()))
    return found
