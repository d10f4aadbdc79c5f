"""Reading a code object, relocatable or linked: its functions, kernel descriptors and metadata.

The formats are those of "Code Object V5 Metadata" and "Kernel Descriptor" in LLVM's AMDGPUUsage.
"""

import hashlib
import io
import re
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgpack
from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import NoteSection, SymbolTableSection

from syncer.amdgpu.targets import Target

USER_SGPRS = {
    "private_segment_buffer": 4,
    "dispatch_ptr": 2,
    "queue_ptr": 2,
    "kernarg_segment_ptr": 2,
    "dispatch_id": 2,
    "flat_scratch_init": 2,
    "private_segment_size": 1,
}
"""What a kernel may ask to find in its first SGPRs, in order, with each one's registers."""

# The gaps are reserved bytes, and the distance to the code, which depends on the other kernels.
_DESCRIPTOR = struct.Struct("<III32xIIIHH4x")
# These bits of COMPUTE_PGM_RSRC1 are unused from gfx10 on, and before LLVM 22 only one of the
# compiler and the assembler leaves them 0.
_SGPR_GRANULES = 0xF << 6
_KERNEL_ALIGNMENT = 256
# The second is STT_AMDGPU_HSA_KERNEL, which a kernel for Mesa has.
_FUNCTION_TYPES = ("STT_FUNC", "STT_LOOS")
_XNACK_MASK, _XNACK_OFF = 0x300, 0x200


class BadObjectError(Exception):
    """The object file is not what a kernel's must be."""


class FloatMode(NamedTuple):
    """How a wave treats the floats of one width, as in its MODE register."""

    rounding: int = 0
    """0 is to nearest even, 1 upwards, 2 downwards and 3 towards zero."""
    denormals: int = 3
    """Bit 0 keeps denormal sources, and bit 1 keeps denormal results."""
    saturates: bool = False
    """A result that overflows becomes the largest number, and not infinity."""


class Descriptor(NamedTuple):
    """The 64 bytes from which the hardware sets up a kernel's waves."""

    lds_bytes: int
    scratch_bytes: int
    """For each work-item."""
    kernarg_bytes: int
    rsrc3: int
    rsrc1: int
    rsrc2: int
    properties: int
    preload: int

    @property
    def wave(self) -> int:
        return 32 if _bits(self.properties, 10) else 64

    def registers(self, target: Target) -> dict[str, int]:
        """How many VGPRs, AGPRs and SGPRs a wave is allotted, under `v`, `a` and `s`."""
        granule = 8 if target.cdna >= 2 or self.wave == 32 else 4
        vectors = (_bits(self.rsrc1, 0, 6) + 1) * granule
        scalars = (_bits(self.rsrc1, 6, 4) + 1) * 8 if target.cdna else 128
        if target.cdna >= 2:  # the AGPRs are the end of the VGPRs
            split = min((_bits(self.rsrc3, 0, 6) + 1) * 4, vectors)
            return {"v": split, "a": vectors - split, "s": scalars}
        return {"v": vectors, "a": vectors * target.cdna, "s": scalars}

    @property
    def float_modes(self) -> dict[int, FloatMode]:
        """The mode for floats of each size in bytes."""
        single = FloatMode(_bits(self.rsrc1, 12, 2), _bits(self.rsrc1, 16, 2))
        others = FloatMode(_bits(self.rsrc1, 14, 2), _bits(self.rsrc1, 18, 2))
        return {2: others._replace(saturates=bool(_bits(self.rsrc1, 26))), 4: single, 8: others}

    @property
    def user_sgprs(self) -> list[str]:
        """The names of the `USER_SGPRS` that the kernel asks for."""
        return [name for bit, name in enumerate(USER_SGPRS) if _bits(self.properties, bit)]

    @property
    def user_sgpr_count(self) -> int:
        return _bits(self.rsrc2, 1, 5)

    @property
    def preloaded_words(self) -> range:
        """The words of the arguments that follow the other user SGPRs."""
        first = _bits(self.preload, 7, 9)
        return range(first, first + _bits(self.preload, 0, 7))

    @property
    def has_scratch(self) -> bool:
        return bool(_bits(self.rsrc2, 0))

    @property
    def workgroup_id_axes(self) -> list[int]:
        """The axes, from 0 for x, along which an SGPR holds the workgroup's number."""
        return [axis for axis in range(3) if _bits(self.rsrc2, 7 + axis)]

    @property
    def work_item_id_axes(self) -> int:
        """The number of axes along which a work-item is told its place."""
        return min(_bits(self.rsrc2, 11, 2) + 1, 3)

    @property
    def unusual_features(self) -> list[str]:
        """What the kernel asks for that no convolution needs."""
        features = {
            "a dynamic stack": _bits(self.properties, 11),
            "the workgroup's information in an SGPR": _bits(self.rsrc2, 10),
            "traps on arithmetic exceptions": _bits(self.rsrc2, 24, 7),
        }
        return [name for name, is_asked_for in features.items() if is_asked_for]


class Argument(NamedTuple):
    """Where the runtime puts one of a kernel's arguments."""

    kind: str
    """Such as `global_buffer`, `by_value` or `hidden_block_count_x`."""
    offset: int
    size: int


@dataclass(frozen=True)
class Symbol:
    """The bytes that a symbol names, and their place."""

    section: str
    address: int
    data: bytes


@dataclass(frozen=True)
class ObjectKernel:
    """One kernel, as its code object describes it."""

    code: bytes
    descriptor: Descriptor
    arguments: tuple[Argument, ...]
    metadata: Mapping[str, Any]

    @property
    def digest(self) -> str:
        """A name for all that decides what the kernel does, whatever else is in its object."""
        facts = {key: v for key, v in self.metadata.items() if key not in (".name", ".symbol")}
        return hashlib.sha256(self.code + repr((self.descriptor, facts)).encode()).hexdigest()[:32]

    def is_same_as(self, other: "ObjectKernel") -> bool:
        """Whether an assembler's kernel is the one that the compiler wrote directly."""

        def essence(kernel: ObjectKernel) -> tuple[object, ...]:
            rsrc1 = kernel.descriptor.rsrc1 & ~_SGPR_GRANULES
            return kernel.code, kernel.descriptor._replace(rsrc1=rsrc1), kernel.metadata

        return essence(self) == essence(other)


class CodeObject:
    """An AMDGPU object file. The constructor and the methods raise BadObjectError."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        try:
            elf = ELFFile(io.BytesIO(data))
            self._metadata = _metadata(elf)
            self.functions, self._objects = _symbols(elf)
        except (ELFError, OverflowError, ValueError):
            raise BadObjectError("its output is not an object file") from None
        self.may_replay = elf["e_flags"] & _XNACK_MASK != _XNACK_OFF
        """XNACK is not known to be off, so a memory instruction may be issued again."""

    @property
    def kernel_names(self) -> list[str]:
        return list(self._described)

    def require_gpu(self, gpu: str) -> None:
        target = str(self._metadata.get("amdhsa.target"))
        if not re.fullmatch(rf"amd(gcn|gpu[\w.]*)-\w+-amdhsa-\w*-{gpu}(:.*)?", target):
            raise BadObjectError(f"its object is not for {gpu}")

    def kernel(self, name: str) -> ObjectKernel:
        if name not in self.functions:
            raise BadObjectError("its object does not hold the kernel")
        try:
            metadata = self._described[name]
            arguments = tuple(
                Argument(str(entry[".value_kind"]), int(entry[".offset"]), int(entry[".size"]))
                for entry in metadata.get(".args", ())
            )
            descriptor = Descriptor(*_DESCRIPTOR.unpack(self._objects[metadata[".symbol"]].data))
        except (KeyError, TypeError, ValueError, struct.error):
            raise BadObjectError("its object's metadata does not describe the kernel") from None
        if self.functions[name].address % _KERNEL_ALIGNMENT:
            raise BadObjectError(f"its kernel is not aligned to {_KERNEL_ALIGNMENT} bytes")
        return ObjectKernel(self.functions[name].data, descriptor, arguments, metadata)

    @property
    def _described(self) -> dict[str, dict[str, Any]]:
        try:
            return {entry[".name"]: entry for entry in self._metadata.get("amdhsa.kernels", ())}
        except (KeyError, TypeError):
            raise BadObjectError("its object's metadata cannot be read") from None


def _bits(word: int, lowest: int, count: int = 1) -> int:
    return word >> lowest & (1 << count) - 1


def _symbols(elf: ELFFile) -> tuple[dict[str, Symbol], dict[str, Symbol]]:
    """The functions and the data objects, by name. A stripped object has only dynamic symbols."""
    table = elf.get_section_by_name(".symtab") or elf.get_section_by_name(".dynsym")
    sections = list(elf.iter_sections())
    functions: dict[str, Symbol] = {}
    objects: dict[str, Symbol] = {}
    contents: dict[int, bytes] = {}
    for symbol in table.iter_symbols() if isinstance(table, SymbolTableSection) else ():
        if symbol["st_size"] and (number := symbol["st_shndx"]) in range(len(sections)):
            section = sections[number]
            if section["sh_type"] == "SHT_NOBITS":
                continue
            data = contents[number] = contents.get(number) or section.data()
            start = symbol["st_value"] - section["sh_addr"]
            kind = functions if symbol["st_info"]["type"] in _FUNCTION_TYPES else objects
            named = data[start : start + symbol["st_size"]]
            kind[symbol.name] = Symbol(section.name, symbol["st_value"], named)
    return functions, objects


def _metadata(elf: ELFFile) -> dict[str, Any]:
    section = elf.get_section_by_name(".note")
    notes = section.iter_notes() if isinstance(section, NoteSection) else ()
    for note in (note for note in notes if note["n_name"] == "AMDGPU"):
        try:
            # PAL's metadata has numbers as keys.
            return dict(msgpack.unpackb(note["n_descdata"], strict_map_key=False))
        except (TypeError, ValueError):
            raise BadObjectError("its object's metadata cannot be read") from None
    return {}
