"""Which AMD GPUs a machine has, by the kernel driver's own account."""

import os
import re
from contextlib import suppress
from pathlib import Path

TOPOLOGY = Path("/sys/class/kfd/kfd/topology/nodes")

_SELECTORS = ("ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")


def gpus_in(properties: str) -> list[str]:
    """The GPUs in the nodes' `properties` files. A CPU's version is 0."""
    versions = map(int, re.findall(r"^gfx_target_version (\d{1,9})$", properties, re.MULTILINE))
    return [f"gfx{v // 10000}{v // 100 % 100:x}{v % 100:x}" for v in versions if v]


def local_gpus() -> dict[str, dict[str, str]]:
    """Each kind of GPU here, with the variables that make it the runtime's first device."""
    found: list[str] = []
    for file in sorted(TOPOLOGY.glob("[0-9]*/properties"), key=lambda f: int(f.parent.name)):
        # A container lists the host's GPUs, and may read only those that it was given.
        with suppress(OSError):
            found += gpus_in(file.read_text())
    if chosen := next((name for name in _SELECTORS if name in os.environ), None):
        first = os.environ[chosen].split(",")[0].strip()
        if len(set(found)) == 1:
            return {found[0]: {}} if first not in ("", "-1") else {}
        return {found[int(first)]: {}} if first.isdigit() and int(first) < len(found) else {}
    if len(set(found)) == 1:
        return {found[0]: {}}
    return {gpu: {_SELECTORS[0]: str(found.index(gpu))} for gpu in found}
