"""The flags of a case line that tell the built-in suite how to write and compile its kernel."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, fields
from enum import StrEnum
from typing import NamedTuple


class Form(StrEnum):
    """A way in which the built-in suite writes a case as a kernel."""

    DIRECT = "direct"
    MATRIX = "matrix"
    SPILL = "spill"
    TILED = "tiled"


class Grid(NamedTuple):
    """A number of rows and of columns, written as `2x4`."""

    down: int
    across: int

    def __str__(self) -> str:
        return f"{self.down}x{self.across}"


# Each flag's values, and how a message describes them.
_VALUES = {
    "tiles": ("[1-8]x[1-8]", "from 1x1 to 8x8"),
    "vgprs": (r"2[4-9]|[3-9]\d|1\d\d|2[0-4]\d|25[0-6]", "from 24 to 256"),
    "waves": ("[124]x[124]", "such as 2x2, with 1, 2 or 4 on each side"),
    "tile-size": ("16|32", "16 or 32"),
    "stages": ("[1-8]", "from 1 to 8"),
    "lds": ("direct|transposed", "direct or transposed"),
    "unroll": ("[248]", "2, 4 or 8"),
    "offsets": ("far", "far"),
    "shapes": ("runtime", "runtime"),
    "opt": ("O[123]", "O1, O2 or O3"),
}
_ONLY_WITH = {
    "unroll": Form.DIRECT,
    **dict.fromkeys(("waves", "tile-size", "stages", "lds"), Form.TILED),
}

OPTION_FLAGS = ("form", *_VALUES)


@dataclass(frozen=True, slots=True)
class KernelOptions:
    """How a case asks for its kernel to be written. None leaves the choice to the form."""

    tiles: Grid | None = None
    """The tiles that each wave or work-item sums."""
    vgprs: int | None = None
    """The register allocator's budget."""
    waves: Grid | None = None
    """The waves of a workgroup."""
    tile_size: int | None = None
    stages: int | None = None
    """The pairs of LDS arrays that one trip of the loop fills."""
    lds: str | None = None
    """`direct` loads straight into LDS where it can. `transposed` puts a step's rows together."""
    unroll: int | None = None
    """The steps of the sum that one trip of the loop takes."""
    offsets: str | None = None
    """`far` gives accesses constant offsets at and past the limits of their immediate fields."""
    shapes: str | None = None
    """`runtime` passes the sizes, strides and padding as arguments, and not as constants."""
    opt: str | None = None
    """The level at which `opt` runs before `llc`."""

    def __str__(self) -> str:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return " ".join(f"--{n.replace('_', '-')} {value}" for n, value in values.items() if value)


def parse_options(flags: Mapping[str, str]) -> tuple[tuple[Form, ...], KernelOptions]:
    """Read the `OPTION_FLAGS` among the flags of a line. Raises ValueError."""
    words = flags["form"].lower().split(",") if "form" in flags else []
    if unknown := [word for word in words if word not in tuple(Form)]:
        raise ValueError(f"'{unknown[0][:40]}' is not one of the forms {', '.join(Form)}")
    forms = tuple(form for form in Form if form in words)
    given = {name: flags[name].lower() for name in _VALUES if name in flags}
    for name, value in given.items():
        pattern, description = _VALUES[name]
        if not re.fullmatch(pattern, value, re.ASCII | re.IGNORECASE):
            raise ValueError(f"--{name} must be {description}, not {value[:40]}")
        if name in _ONLY_WITH and forms != (_ONLY_WITH[name],):
            raise ValueError(f"--{name} goes only with --form {_ONLY_WITH[name]}")

    def number(name: str) -> int | None:
        return int(given[name]) if name in given else None

    def grid(name: str) -> Grid | None:
        return Grid(*map(int, given[name].split("x"))) if name in given else None

    return forms, KernelOptions(
        tiles=grid("tiles"),
        vgprs=number("vgprs"),
        waves=grid("waves"),
        tile_size=number("tile-size"),
        stages=number("stages"),
        lds=given.get("lds"),
        unroll=number("unroll"),
        offsets=given.get("offsets"),
        shapes=given.get("shapes"),
        opt=given.get("opt", "").upper() or None,
    )
