"""Built-in kernels, compiled by the real LLVM, and compilers that spoil them."""

import functools
import re
import subprocess

from syncer.amdgpu.assembly import read_functions
from syncer.amdgpu.errors import FaultError
from syncer.conv import forms
from syncer.conv.cases.files import parse_cases, read_cases
from syncer.conv.cases.line import parse_name
from syncer.conv.ir import Dialect
from syncer.conv.sample import Sample
from syncer.validate.validators.conv.inspection import emulate
from tests.support.repos import Script
from tests.support.validation import tools


def kernel_of(line, gpu):
    return forms.kernel_of(parse_name(line), gpu)


@functools.cache
def _compile(source, gpu):
    argv = [tools(22) / "llc", "-O3", f"-mcpu={gpu}"]
    return subprocess.check_output(argv, input=source, text=True)


def assembly_of(kernel):
    return _compile(kernel.source(Dialect()), kernel.gpu)


def function_of(kernel, edit=str):
    return read_functions(edit(assembly_of(kernel)))["conv"]


def fault_in(kernel, edit=str):
    """What the emulator finds wrong with the kernel's assembly, once it is edited."""
    try:
        emulate(kernel, function_of(kernel, edit), Sample(kernel.gemm))
    except FaultError as fault:
        return str(fault)
    return None


def replacing(pattern, replacement, count=1):
    def edit(assembly):
        edited, found = re.subn(pattern, replacement, assembly, count=count)
        assert found, f"the assembly has no {pattern}"
        return edited

    return edit


def editing_llc(world, edit, folder="build"):
    """LLVM 22, whose assembly then goes through a sed script."""
    script = (
        f'#!/bin/sh\n{tools(22)}/llc "$@" || exit\nfor output; do :; done\n'
        f"case $output in *.s) sed -i -E '{edit}' \"$output\";; esac\n"
    )
    world.fork.write({f"{folder}/llc": Script(script)})
    return folder


def shorten_builtin(monkeypatch, *lines):
    """Make these the built-in list, for a test of what that list may inherit."""

    def read(names, home):
        names = list(names)
        own = read_cases([name for name in names if name != "builtin"], home)
        return parse_cases("\n".join(lines), "builtin") + own if "builtin" in names else own

    monkeypatch.setattr("syncer.validate.selection.read_cases", read)
