"""Built-in kernels, compiled by the real LLVM, and compilers that spoil them."""

import functools
import re
import subprocess

from syncer.amdgpu.assembly import read_assembly
from syncer.amdgpu.code_object import CodeObject
from syncer.amdgpu.emulator.program import Program
from syncer.amdgpu.errors import FaultError
from syncer.conv import forms
from syncer.conv.cases.files import parse_cases, read_cases
from syncer.conv.cases.line import parse_name
from syncer.conv.ir import Dialect
from syncer.conv.reference import Sample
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


@functools.cache
def _assemble(assembly, gpu):
    argv = [tools(22) / "llvm-mc", "-triple=amdgcn-amd-amdhsa", f"-mcpu={gpu}", "-filetype=obj"]
    return CodeObject(subprocess.check_output(argv, input=assembly.encode()))


def function_of(kernel, edit=str):
    """The kernel with its assembly edited. An edit to a directive reaches its descriptor."""
    original = assembly_of(kernel)
    edited, start = edit(original), ".amdhsa_kernel"
    described = original.partition(start)[0] + start + edited.partition(start)[2]
    return read_assembly(edited, _assemble(described, kernel.gpu))["conv"]


def fault_in(kernel, edit=str):
    """What the emulator finds wrong with the kernel's assembly, once it is edited."""
    return fault_of(kernel, function_of(kernel, edit))


def fault_of(kernel, function):
    sample = Sample(plan := kernel.plan())
    try:
        wrong = sample.mismatch(emulate(plan, {"conv": Program(function, kernel.gpu)}, sample))
    except FaultError as fault:
        return str(fault)
    return wrong and wrong.description


def replacing(pattern, replacement, count=1):
    def edit(assembly):
        edited, found = re.subn(pattern, replacement, assembly, count=count)
        assert found, f"the assembly has no {pattern}"
        return edited

    return edit


def editing_llc(world, edit, folder="build", spares_the_object=False):
    """LLVM 22, whose code goes through a sed script on its way to the object or the assembly."""
    edited = "-filetype=asm" if spares_the_object else "-o"
    script = f"""#!/bin/sh
case " $* " in *" {edited} "*) ;; *) exec {tools(22)}/llc "$@";; esac
for output; do case $output in -mcpu=*) gpu=$output;; *.ll) source=$output;; esac; done
grep -q '^module asm' "$source" && exec {tools(22)}/llc "$@"
{tools(22)}/llc "$@" -filetype=asm || exit
sed -i -E '{edit}' "$output"
case $output in *.s) exit;; esac
mv "$output" "$output.s"
exec {tools(22)}/llvm-mc -triple=amdgcn-amd-amdhsa $gpu -filetype=obj "$output.s" -o "$output"
"""
    world.fork.write({f"{folder}/llc": Script(script)})
    return folder


def without_disassemblers(monkeypatch):
    monkeypatch.setattr("syncer.validate.validators.conv.decoding.installed_programs", lambda _: [])


def shorten_builtin(monkeypatch, *lines):
    """Make these the built-in list, for a test of what that list may inherit."""

    def read(names, home):
        names = list(names)
        own = read_cases([name for name in names if name != "builtin"], home)
        return parse_cases("\n".join(lines), "builtin") + own if "builtin" in names else own

    monkeypatch.setattr("syncer.validate.selection.read_cases", read)
