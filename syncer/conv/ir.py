"""Writing LLVM IR as text: functions, one module out of several, and accesses to buffers."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from syncer.amdgpu.targets import LEGACY_TRIPLE
from syncer.conv.tensors import Element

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
    """Join modules into one, in which each module's own names end in its suffix.

    Each kernel gets a section of its own, and so has the addresses that it would have alone.
    """
    shared: dict[str, None] = {}
    own = []
    for number, (suffix, module) in enumerate(modules.items()):
        renamed = _OWN_NAME.sub(rf"@\1{suffix}", module)
        renamed = renamed.replace(") #0 {", f') #0 section ".text.{number}" {{')
        renamed = renamed.replace(" #0 ", f" #{number} ")
        for line in renamed.split("\n"):
            if line.startswith(("target ", "declare ")):
                shared[line] = None
            else:
                own.append(line)
    return "\n".join([*shared, *own])


POINTER, BUFFER, LDS = "ptr addrspace(1)", "ptr addrspace(8)", "ptr addrspace(3)"
WIDEST = 16
"""The bytes that one instruction can move for a lane."""

# The descriptor's last word: a 32-bit format, and on RDNA the range check for raw buffers.
_FLAGS, _RDNA_FLAGS = 0x27000, 0x31027000
_RAW_TYPES = {1: "i8", 2: "i16", 4: "i32", 8: "<2 x i32>", 16: "<4 x i32>"}
_PREFIX = "@llvm.amdgcn.raw.ptr.buffer"
DIRECT_LOAD = f"void {_PREFIX}.load.lds"


def descriptor_maker(dialect: Dialect, is_rdna: bool) -> Iterator[str]:
    """The IR of `@buffer(pointer, bytes)`, which makes a buffer descriptor."""
    size, flags = dialect.buffer_size, _RDNA_FLAGS if is_rdna else _FLAGS
    callee = f"{BUFFER} @llvm.amdgcn.make.buffer.rsrc.p1"
    lines = [
        f"%size = {'bitcast' if size == 'i32' else 'zext'} i32 %bytes to {size}",
        f"%made = call {callee}({POINTER} %base, i16 0, {size} %size, i32 {flags})",
        f"ret {BUFFER} %made",
    ]
    yield function(f"{BUFFER} @buffer({POINTER} %base, i32 %bytes)", lines)
    yield f"declare {callee}({POINTER}, i16, {size}, i32)"


def buffer_probe(dialect: Dialect) -> str:
    """A module that only an LLVM of that dialect compiles."""
    kernel = f"""\
define amdgpu_kernel void @probe({POINTER} %base) {{
  %buffer = call {BUFFER} @buffer({POINTER} %base, i32 4)
  store {BUFFER} %buffer, {POINTER} %base
  ret void
}}"""
    return "\n".join([kernel, *descriptor_maker(dialect, is_rdna=False)])


@dataclass(frozen=True)
class Vector:
    """Consecutive elements that one instruction moves."""

    element: Element
    length: int

    @property
    def ir(self) -> str:
        return f"<{self.length} x {self.element.ir}>"

    @property
    def size(self) -> int:
        return self.length * self.element.size

    @property
    def declarations(self) -> tuple[str, str]:
        return (
            f"declare {self._raw} {_PREFIX}.load.{self._suffix}({BUFFER}, i32, i32, i32)",
            f"declare void {_PREFIX}.store.{self._suffix}({self._raw}, {BUFFER}, i32, i32, i32)",
        )

    def load(self, name: str, offset: str, scalar_offset: str) -> Iterator[str]:
        """The IR that loads %NAME through %buffer."""
        place = f"{BUFFER} %buffer, i32 {offset}, i32 {scalar_offset}, i32 0"
        yield f"%{name}.raw = call {self._raw} {_PREFIX}.load.{self._suffix}({place})"
        yield f"%{name} = bitcast {self._raw} %{name}.raw to {self.ir}"

    def store(self, name: str, offset: str) -> Iterator[str]:
        place = f"{BUFFER} %buffer, i32 {offset}, i32 0, i32 0"
        yield f"%{name}.raw = bitcast {self.ir} %{name} to {self._raw}"
        yield f"call void {_PREFIX}.store.{self._suffix}({self._raw} %{name}.raw, {place})"

    @property
    def _raw(self) -> str:
        return _RAW_TYPES[self.size]

    @property
    def _suffix(self) -> str:
        return self._raw if self.size <= 4 else f"v{self.size // 4}i32"
