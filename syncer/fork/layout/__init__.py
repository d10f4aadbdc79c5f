"""The ways in which a fork holds upstream. A new one is a module here, and a row in `LAYOUTS`."""

from syncer.config.tables import ForkTable
from syncer.fork.layout.patch_files import PatchFilesLayout
from syncer.fork.layout.pin import PinLayout
from syncer.fork.layout.plain import PlainLayout
from syncer.fork.layout.protocol import Layout
from syncer.fork.layout.subtree import SubtreeLayout

LAYOUTS: dict[str, type[Layout]] = {
    "subtree": SubtreeLayout,
    "plain": PlainLayout,
    "pin": PinLayout,
}
"""By the value of `fork.layout`."""


def layout_for(table: ForkTable) -> type[Layout]:
    return PatchFilesLayout if table.layout == "pin" and table.patches else LAYOUTS[table.layout]
