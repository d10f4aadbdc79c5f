"""Writing LLVM IR as text: functions, and one module out of several."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from syncer.amdgpu.targets import LEGACY_TRIPLE

_OWN_NAME = re.compile(r"@(?!llvm\.)([\w.]+)")


@dataclass(frozen=True)
class Dialect:
    """What differs between the IR of one LLVM and another's. The defaults are LLVM 22's."""

    triple: str = LEGACY_TRIPLE
    buffer_size: str = "i64"
    """The type in which `make.buffer.rsrc` takes it."""


def body_of(lines: Iterable[str]) -> str:
    return "\n".join(line if line.endswith(":") else f"  {line}" for line in lines)


def function(head: str, lines: Iterable[str]) -> str:
    return f"define internal {head} alwaysinline {{\n{body_of(lines)}\n}}"


def join_modules(modules: Mapping[str, str]) -> str:
    """One module, in which each one's own names end in its suffix."""
    shared: dict[str, None] = {}
    own = []
    for number, (suffix, module) in enumerate(modules.items()):
        renamed = _OWN_NAME.sub(rf"@\1{suffix}", module).replace(" #0 ", f" #{number} ")
        for line in renamed.split("\n"):
            if line.startswith(("target ", "declare ")):
                shared[line] = None
            else:
                own.append(line)
    return "\n".join([*shared, *own])
