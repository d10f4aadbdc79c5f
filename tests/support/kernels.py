"""Built-in kernels, compiled by the real LLVM, and compilers that spoil them."""

import functools
import subprocess

from syncer.validate.cases.line import parse_name
from syncer.validate.conv.emulation import emulate
from syncer.validate.conv.kernel import Kernel
from syncer.validate.conv.sample import Sample
from tests.support.repos import Script
from tests.support.validation import tools


def kernel_of(line, gpu):
    return Kernel(parse_name(line), gpu)


@functools.cache
def _compile(source, gpu):
    argv = [tools(22) / "llc", "-O3", f"-mcpu={gpu}"]
    return subprocess.check_output(argv, input=source, text=True)


def assembly_of(kernel):
    return _compile(kernel.source(), kernel.gpu)


def fault_in(kernel, edit=str):
    """What the emulator finds wrong with the kernel's assembly, once it is edited."""
    return emulate(kernel, edit(assembly_of(kernel)), Sample(kernel.gemm))


def editing_llc(world, edit, folder="build"):
    """LLVM 22, whose assembly then goes through a sed script."""
    script = (
        f'#!/bin/sh\n{tools(22)}/llc "$@" || exit\nfor output; do :; done\n'
        f"case $output in *.s) sed -i -E '{edit}' \"$output\";; esac\n"
    )
    world.fork.write({f"{folder}/llc": Script(script)})
    return folder
