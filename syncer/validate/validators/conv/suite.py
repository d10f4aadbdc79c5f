"""What the validators that compile IR share: the version of their checks, and their compilers."""

import threading

from syncer.validate.toolchain import LLC
from syncer.validate.validator import JobContext
from syncer.validate.validators.conv.compiler import Compiler

VERSION = 2
"""Raise it when a kernel, the emulator or a check changes what a pass means.

No result or commit status of another version counts.
"""


class Compilers:
    """A compiler for each GPU of the current context, so that a toolchain is probed only once."""

    def __init__(self, limit: float) -> None:
        self._limit, self._lock = limit, threading.Lock()
        self._context: JobContext | None = None
        self._by_gpu: dict[str, Compiler] = {}

    def of(self, context: JobContext, gpu: str) -> Compiler:
        with self._lock:
            if context is not self._context:
                self._context, self._by_gpu = context, {}
            compiler = Compiler(context.tools(LLC), context.executor, self._limit, gpu)
            return self._by_gpu.setdefault(gpu, compiler)
