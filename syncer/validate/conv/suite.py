"""What the validators that compile IR share: the version of their checks, and their compilers."""

import threading

from syncer.validate.conv.compiler import Compiler
from syncer.validate.toolchain import LLC
from syncer.validate.validator import Bench

VERSION = 2
"""Raise it when a kernel, the emulator or a check changes what a pass means.

No result or commit status of another version counts.
"""


class Compilers:
    """One for each GPU of the current bench, so that a toolchain is probed only once."""

    def __init__(self, limit: float) -> None:
        self._limit, self._lock = limit, threading.Lock()
        self._bench: Bench | None = None
        self._by_gpu: dict[str, Compiler] = {}

    def of(self, bench: Bench, gpu: str) -> Compiler:
        with self._lock:
            if bench is not self._bench:
                self._bench, self._by_gpu = bench, {}
            compiler = Compiler(bench.tools(LLC), bench.machines, self._limit, gpu)
            return self._by_gpu.setdefault(gpu, compiler)
