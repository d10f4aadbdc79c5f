"""Launch a code object's kernels through HIP. This is a program, and not a module to import.

It runs where the GPU is, perhaps without syncer, so it needs only Python 3.6 and its library.
Standard input is a line of JSON, the object, and the buffers. The last buffer is written out again.
"""

import ctypes
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NoReturn

NO_RUNTIME, BROKEN, FAILED = 3, 4, 5
LAUNCHING, OUTPUT = b"syncer-launching\n", b"syncer-output\n"

_TO_DEVICE, _TO_HOST = 1, 2
_ELF_TYPE, _SHARED_OBJECT = 16, 3
_ROCM = Path(os.environ.get("ROCM_PATH") or "/opt/rocm")


def _stop(status: int, message: str) -> NoReturn:
    sys.stderr.write(f"syncer: {message}\n")
    sys.exit(status)


def _runtime() -> ctypes.CDLL:
    names = ["libamdhip64.so" + version for version in ("", ".7", ".6", ".5")]
    for name in [str(_ROCM / "lib" / name) for name in names] + names:
        try:
            return ctypes.CDLL(name)
        except OSError:
            continue
    _stop(NO_RUNTIME, "no libamdhip64 can be loaded. Install ROCm, or set ROCM_PATH")


def _link(code: bytes, tools: str) -> bytes:
    """Link a relocatable object into a shared one, which is all that HIP loads."""
    if code[_ELF_TYPE] == _SHARED_OBJECT:
        return code
    directories = os.pathsep.join([tools, str(_ROCM / "llvm/bin"), *os.get_exec_path()])
    names = ["ld.lld", *(f"ld.lld-{version}" for version in range(40, 18, -1))]
    linker = next(filter(None, (shutil.which(name, path=directories) for name in names)), None)
    if not linker:
        _stop(BROKEN, "there is no ld.lld beside llc, in ROCm or on the PATH. Install lld")
    with tempfile.TemporaryDirectory(prefix="syncer-") as scratch:
        source, linked = Path(scratch, "conv.o"), Path(scratch, "conv.hsaco")
        source.write_bytes(code)
        if subprocess.call([linker, "-shared", str(source), "-o", str(linked)], stdout=2):
            _stop(BROKEN, f"{linker} cannot link the kernel")
        return linked.read_bytes()


def main() -> None:
    source, sink = sys.stdin.buffer, sys.stdout.buffer
    job = json.loads(source.readline())
    code, *buffers = (source.read(size) for size in job["sizes"])
    hip = _runtime()
    hip.hipGetErrorName.restype = ctypes.c_char_p

    def call(name: str, *arguments: Any, status: int = BROKEN) -> None:
        error = getattr(hip, name)(*arguments)
        if error:
            _stop(status, f"{name} gave {hip.hipGetErrorName(error).decode()}")

    call("hipGetDeviceCount", ctypes.byref(ctypes.c_int()))
    module = ctypes.c_void_p()
    call("hipModuleLoadData", ctypes.byref(module), _link(code, job["tools"]))
    addresses = []
    for data in buffers:
        start, size = ctypes.c_void_p(), ctypes.c_size_t(len(data))
        call("hipMalloc", ctypes.byref(start), size)
        call("hipMemcpy", start, data, size, _TO_DEVICE)
        addresses.append(start.value or 0)
    for launch in job["launches"]:
        function = ctypes.c_void_p()
        call("hipModuleGetFunction", ctypes.byref(function), module, launch["symbol"].encode())
        # An argument is its bytes in hexadecimal, or the number of a buffer and an offset in it.
        values = [
            ctypes.create_string_buffer(bytes.fromhex(given))
            if isinstance(given, str)
            else ctypes.c_void_p(addresses[given[0]] + given[1])
            for given in launch["arguments"]
        ]
        arguments = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
        sink.write(LAUNCHING)
        sink.flush()
        call("hipModuleLaunchKernel", function, *launch["shape"], None, arguments, None)
    call("hipDeviceSynchronize", status=FAILED)
    output = ctypes.create_string_buffer(size.value)
    call("hipMemcpy", output, start, size, _TO_HOST, status=FAILED)
    sink.write(OUTPUT + output.raw)
    sink.flush()


if __name__ == "__main__":
    main()
