"""A case as a `gpu.module`, and the passes with which `mlir-opt` lowers it to the LLVM dialect.

The form `direct` pads the image with one kernel. In a second, each work-item computes a few results
with `linalg.conv_2d_nhwc_fhwc` on subviews. The form `tiled` is one kernel, in which
`linalg.generic` gathers blocks of both operands into LDS, and `amdgpu.mfma` or `amdgpu.wmma`
multiplies them. MLIR has no pass that makes those from a convolution, so they are written out.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from syncer.conv.cases.case import ConvCase, Form
from syncer.conv.frontends.correlation import Correlation, Window
from syncer.conv.frontends.mlir_text import (
    TYPES,
    Indices,
    Writer,
    generic_attributes,
    image_place,
    offset,
    shaped,
    write_epilogue,
)
from syncer.conv.kernel import ceiling
from syncer.conv.launch import Launch, Plan, Pointer
from syncer.conv.matrix_cores import MatrixCore, matrix_core
from syncer.conv.tensors import Element, Tensor

OUTER_LINES = "^(module|})"
"""Matches the lines around the lowered `gpu.module`, which `mlir-translate` reads only alone."""

_PRIVATE, _LDS = "#gpu.address_space<private>", "#gpu.address_space<workgroup>"
_CHECKED = "{boundsCheck = true}"
_WORKGROUP = 64
_RESULTS_A_SIDE = 2
"""In the form `direct`, a work-item computes this many rows and columns of the result."""
_WAVES_A_SIDE = 2
_LEAST_STEPS = 32
"""In the form `tiled`, a block in LDS holds at least this many steps of the sum."""


def lowering_passes(gpu: str) -> str:
    """The value of `mlir-opt`'s `--pass-pipeline`."""
    passes = (
        "convert-linalg-to-loops",
        "fold-memref-alias-ops",
        "expand-strided-metadata",
        "lower-affine",
        # MLIR 19 lowers bf16 to i16, and so cannot convert it to a float by itself.
        "arith-expand{include-bf16=true}",
        "canonicalize",
        "cse",
        "convert-scf-to-cf",
        "convert-math-to-llvm",
        f"convert-gpu-to-rocdl{{chipset={gpu} index-bitwidth=32 use-bare-ptr-memref-call-conv=1}}",
        "reconcile-unrealized-casts",
    )
    return f"builtin.module(gpu.module({','.join(passes)}))"


def forms_of(case: ConvCase, gpu: str) -> list[Form]:
    """The forms that a case stands for. Its `matrix` counts as `tiled`, and `spill` as `direct`."""
    if not case.forms:
        return [Form.DIRECT, Form.TILED] if matrix_core(gpu, case.type) else [Form.DIRECT]
    nearest = (
        Form.TILED if form in (Form.MATRIX, Form.TILED) else Form.DIRECT for form in case.forms
    )
    return list(dict.fromkeys(nearest))


def write_module(case: ConvCase, gpu: str) -> tuple[str, Plan]:
    """The source of a case in its one form, and the launches of its kernels."""
    core = matrix_core(gpu, case.type) if case.forms == (Form.TILED,) else None
    module = _TiledModule(case, core) if core else _DirectModule(case)
    with module.out.region("gpu.module @conv"):
        plan = module.write()
    return f"// {case}\n{module.out}", plan


class _Module:
    """What both forms need: kernels, and accesses to their flat arguments."""

    def __init__(self, case: ConvCase) -> None:
        self.out, self.conv = Writer(), Correlation(case)
        self.element = self.conv.filter.tensor.element
        self.launches: list[Launch] = []

    @contextmanager
    def kernel(
        self, name: str, tensors: Sequence[Tensor], workgroups: int, size: int, lds: str = ""
    ) -> Iterator[tuple[str, str]]:
        """Write a kernel and note its launch. Yields the workgroup's and the work-item's number."""
        pointers = tuple(Pointer(tensor.name) for tensor in tensors)
        self.launches.append(Launch(name, (workgroups, 1, 1), (size, 1, 1), pointers))
        arguments = ", ".join(f"%{tensor.name}: {_flat(tensor)}" for tensor in tensors)
        attributes = f"attributes {{known_block_size = array<i32: {size}, 1, 1>}}"
        with self.out.region(f"gpu.func @{name}({arguments}) {lds}kernel {attributes}"):
            yield self.out.value("gpu.block_id x"), self.out.value("gpu.thread_id x")
            self.out.line("gpu.return")

    def load(self, tensor: Tensor, place: str, conditions: Sequence[tuple[str, int]]) -> str:
        """An element, or 0 where a condition fails."""
        index, kind = self._buffer_index(tensor, place, conditions), TYPES[tensor.element]
        return self.out.value(
            f"amdgpu.raw_buffer_load {_CHECKED} %{tensor.name}[{index}] "
            f": {_flat(tensor)}, i32 -> {kind}"
        )

    def load_image(self, at: Indices, conditions: Sequence[tuple[str, int]] = ()) -> str:
        """An element of the image, or 0 in its padding. H and W are not yet divided."""
        image, (places, inside) = self.conv.image, image_place(self.conv, at)
        place = offset(image.strides, {**at, **places})
        return self.load(image.tensor, place, [*conditions, *inside])

    def finish(self, total: str, at: Indices) -> str:
        """The result's value for a sum, after the epilogue."""
        channels = self.conv.sizes["k"]
        channel, inside = f"({at['g']}) * {channels} + {at['k']}", [(at["k"], channels)]
        extras = {tensor.name: self.load(tensor, channel, inside) for tensor in self.conv.extras}
        return write_epilogue(self.out, self.conv, total, extras)

    def store(
        self, value: str, tensor: Tensor, place: str, conditions: Sequence[tuple[str, int]]
    ) -> None:
        """Store an element, unless a condition fails."""
        index, kind = self._buffer_index(tensor, place, conditions), TYPES[tensor.element]
        self.out.line(
            f"amdgpu.raw_buffer_store {_CHECKED} {value} -> %{tensor.name}[{index}] "
            f": {kind} -> {_flat(tensor)}, i32"
        )

    def _buffer_index(
        self, tensor: Tensor, place: str, conditions: Sequence[tuple[str, int]]
    ) -> str:
        """The place, or else one past the buffer's end, where the hardware drops the access."""
        out = self.out
        inside, wanted, past = out.all_below(*conditions), out.index(place), out.index(tensor.count)
        chosen = out.value(f"arith.select {inside}, {wanted}, {past} : index")
        return out.value(f"arith.index_cast {chosen} : index to i32")


class _DirectModule(_Module):
    """Pads the image, and convolves it with `linalg`."""

    def __init__(self, case: ConvCase) -> None:
        super().__init__(case)
        conv = self.conv
        reach = {window.indices[2]: conv.reach(window) for window in conv.windows}
        self._padded_sizes = {index: (conv.sizes | reach)[index] for index in "gnHWc"}
        shape = tuple(self._padded_sizes[index] for index in "ngcHW")
        self._padded = Tensor("padded", self.element, shape, "GNHWC")

    def write(self) -> Plan:
        self._write_padding()
        self._write_convolution()
        return Plan(self.conv.case, tuple(self.launches), {"padded": self._padded.size})

    def _write_padding(self) -> None:
        conv, out, padded = self.conv, self.out, self._padded
        workgroups = ceiling(padded.count, _WORKGROUP)
        with self.kernel("pad", (conv.image.tensor, padded), workgroups, _WORKGROUP) as ids:
            item = out.index(f"{ids[0]} * {_WORKGROUP} + {ids[1]}")
            at, exists = out.digits(item, self._padded_sizes), [(item, padded.count)]
            for window in conv.windows:
                index = window.indices[2]
                place = _mirrored(window, at[index], self._padded_sizes[index])
                at[index] = f"{place} + {conv.first_place(window)}"
            self.store(self.load_image(at, exists), padded, item, exists)

    def _write_convolution(self) -> None:
        conv, out = self.conv, self.out
        tile = {index: min(_RESULTS_A_SIDE, conv.sizes[index]) for index in "hw"}
        tiles = {index: ceiling(conv.sizes[index], tile.get(index, 1)) for index in "gnhwk"}
        items = math.prod(tiles.values())
        tensors = (conv.filter.tensor, self._padded, *conv.extras, conv.result.tensor)
        with self.kernel("conv", tensors, ceiling(items, _WORKGROUP), _WORKGROUP) as ids:
            kind = shaped("memref", (1, *tile.values(), 1), self.element.sum, _PRIVATE)
            sums = out.value(f"memref.alloca() : {kind}")
            item = out.index(f"{ids[0]} * {_WORKGROUP} + {ids[1]}")
            with out.region(f"scf.if {out.all_below((item, items))}"):
                at = out.digits(item, tiles)
                for index, size in tile.items():
                    # The last tile overlaps its neighbour, so that every tile is whole.
                    at[index] = out.index(f"{at[index]} * {size}", conv.sizes[index] - size)
                self._sum(at, tile, f"{sums} : {kind}")
                self._store_tile(at, sums, kind)

    def _sum(self, at: Indices, tile: Mapping[str, int], sums: str) -> None:
        conv, out = self.conv, self.out
        height, width = conv.windows
        strides = conv.filter.strides
        filters = self._subview(
            conv.filter.tensor,
            f"{at['g']} * {strides['g']}",
            [(conv.sizes[index], strides[index]) for index in "kyxc"],
            [(at["k"], 1), *(("0", conv.sizes[index]) for index in "yxc")],
        )
        strides = dict(zip("ngcHW", self._padded.strides, strict=True))
        windows = (
            (f"{at[side]} * {window.stride}", conv.reach(window, tile[side]))
            for side, window in zip("hw", conv.windows, strict=True)
        )
        image = self._subview(
            self._padded,
            f"{at['g']} * {strides['g']}",
            [(self._padded_sizes[index], strides[index]) for index in "nHWc"],
            [(at["n"], 1), *windows, ("0", conv.sizes["c"])],
        )
        zero = out.constant(0, self.element.sum)
        out.line(f"linalg.fill ins({zero} : {TYPES[self.element.sum]}) outs({sums})")
        out.line(
            f"linalg.conv_2d_nhwc_fhwc {{"
            f"strides = dense<[{height.stride}, {width.stride}]> : tensor<2xi64>, "
            f"dilations = dense<[{abs(height.dilation)}, {abs(width.dilation)}]> : tensor<2xi64>}} "
            f"ins({image[0]}, {filters[0]} : {image[1]}, {filters[1]}) outs({sums})"
        )

    def _subview(
        self,
        tensor: Tensor,
        start: str,
        dimensions: Sequence[tuple[int, int]],
        slices: Sequence[tuple[str, int]],
    ) -> tuple[str, str]:
        """A part of one group of a flat argument, and its type.

        Each of the group's `dimensions` is a size and a stride, and each slice a start and a size.
        """
        out = self.out
        sizes, strides = map(list, zip(*dimensions, strict=True))
        layout = f"strided<{strides}, offset: ?>"
        whole = shaped("memref", sizes, tensor.element, layout)
        group = out.value(
            f"memref.reinterpret_cast %{tensor.name} to offset: [{out.index(start)}], "
            f"sizes: {sizes}, strides: {strides} : {_flat(tensor)} to {whole}"
        )
        starts, lengths = ", ".join(out.index(s) for s, _ in slices), [size for _, size in slices]
        part = shaped("memref", lengths, tensor.element, layout)
        view = f"memref.subview {group}[{starts}] {lengths} [1, 1, 1, 1] : {whole} to {part}"
        return out.value(view), part

    def _store_tile(self, at: Indices, sums: str, kind: str) -> None:
        out, result = self.out, self.conv.result
        each = generic_attributes("nhwk", ["nhwk"])
        with out.region(f"linalg.generic {each} outs({sums} : {kind})"):
            out.line(f"^bb0(%sum: {TYPES[self.element.sum]}):")
            at = dict(at)
            for loop, window in enumerate(self.conv.windows, 1):
                index, within = window.indices[0], out.value(f"linalg.index {loop} : index")
                at[index] = _mirrored(window, f"{at[index]} + {within}", self.conv.sizes[index])
            value, place = self.finish("%sum", at), out.index(offset(result.strides, at))
            tensor = result.tensor
            out.line(f"memref.store {value}, %{tensor.name}[{place}] : {_flat(tensor)}")
            out.line(f"linalg.yield %sum : {TYPES[self.element.sum]}")


class _TiledModule(_Module):
    """Multiplies blocks on the matrix cores. A row is a k, and a column is an n, h and w."""

    def __init__(self, case: ConvCase, core: MatrixCore) -> None:
        super().__init__(case)
        self._core, self._side = core, core.side * _WAVES_A_SIDE
        self._steps = max(core.depth, _LEAST_STEPS)
        self._work_items = core.wave * _WAVES_A_SIDE**2
        self._block = shaped("memref", (self._side, self._steps), self.element, _LDS)
        self._sums = shaped("vector", (core.results,), self.element.sum)

    def write(self) -> Plan:
        conv, out, core, side = self.conv, self.out, self._core, self._side
        blocks = {
            "g": conv.sizes["g"],
            "row": ceiling(conv.sizes["k"], side),
            "column": ceiling(conv.count("nhw"), side),
        }
        lds = f"workgroup(%rows : {self._block}, %columns : {self._block}) "
        workgroups = math.prod(blocks.values())
        with self.kernel("conv", conv.arguments, workgroups, self._work_items, lds) as ids:
            group, item = ids
            block = out.digits(group, blocks)
            waves = dict.fromkeys(("row", "column"), _WAVES_A_SIDE)
            lane = out.digits(item, waves | {"band": core.wave // core.side, "lane": core.side})
            sums = self._sum(block, item, lane)
            first = {i: f"{block[i]} * {side} + {lane[i]} * {core.side}" for i in waves}
            self._store_sums(
                sums,
                block["g"],
                f"{first['row']} + {lane['band']} * {core.run}",
                f"{first['column']} + {lane['lane']}",
            )
        family = core.intrinsic.partition(".")[0]
        return Plan(conv.case, tuple(self.launches), must_hold=f"v_{family}")

    def _sum(self, block: Indices, item: str, lane: Indices) -> str:
        out, core = self.out, self._core
        zero = "0" if self.element.is_integer else "0.0"
        zeros = out.value(f"arith.constant dense<{zero}> : {self._sums}")
        start, end, step = map(out.index, (0, self.conv.count("yxc"), self._steps))
        loop = f"scf.for %step = {start} to {end} step {step} iter_args(%so_far = {zeros})"
        with out.region(f"%sums = {loop} -> ({self._sums})"):
            with self._gathering("%rows", block["row"], item) as (row, at, inside):
                filters, at = self.conv.filter, {**at, "g": block["g"], "k": row}
                inside.append((row, self.conv.sizes["k"]))
                self._yield(self.load(filters.tensor, offset(filters.strides, at), inside))
            with self._gathering("%columns", block["column"], item) as (column, at, inside):
                at = {**at, "g": block["g"], **self._pixel(column)}
                for window in self.conv.windows:
                    result, tap, place = tuple(window.indices)
                    moved = f"{at[result]} * {window.stride} + {at[tap]} * {window.dilation}"
                    at[place] = out.index(f"{moved} + {window.start}")
                self._yield(self.load_image(at, [*inside, (column, self.conv.count("nhw"))]))
            out.line("gpu.barrier")
            sums = "%so_far"
            for first in range(0, self._steps, core.depth):
                rows, columns = (self._operand(index, lane, first) for index in ("row", "column"))
                sums = self._multiply(rows, columns, sums)
            out.line("amdgpu.lds_barrier")
            out.line(f"scf.yield {sums} : {self._sums}")
        return "%sums"

    @contextmanager
    def _gathering(
        self, buffer: str, block: str, item: str
    ) -> Iterator[tuple[str, dict[str, str], list[tuple[str, int]]]]:
        """Write a loop over a work-item's share of a block in LDS. Its body yields an element.

        Yields the element's row or column, its y, x and c, and the condition that those exist.
        """
        out, sizes = self.out, self.conv.sizes
        share = self._side * self._steps // self._work_items
        own = out.digits(item, {"line": self._side, "part": self._steps // share})
        first = out.index(f"{own['part']} * {share}")
        layout = f"strided<[{self._steps}, 1], offset: ?>, {_LDS}"
        kind = shaped("memref", (1, share), self.element, layout)
        view = out.value(
            f"memref.subview {buffer}[{own['line']}, {first}] [1, {share}] [1, 1] "
            f": {self._block} to {kind}"
        )
        with out.region(f"linalg.generic {generic_attributes('ij', ['ij'])} outs({view} : {kind})"):
            out.line(f"^bb0(%old: {TYPES[self.element]}):")
            step = out.index(f"%step + {first} + {out.value('linalg.index 1 : index')}")
            at = out.digits(step, {index: sizes[index] for index in "yxc"})
            line = out.index(f"{block} * {self._side} + {own['line']}")
            yield line, at, [(step, self.conv.count("yxc"))]

    def _yield(self, value: str) -> None:
        self.out.line(f"linalg.yield {value} : {TYPES[self.element]}")

    def _pixel(self, column: str) -> dict[str, str]:
        return self.out.digits(column, {index: self.conv.sizes[index] for index in "nhw"})

    def _operand(self, index: str, lane: Indices, first: int) -> str:
        """What a lane hands to the matrix instruction, of the rows or of the columns."""
        out, core = self.out, self._core
        line = out.index(f"{lane[index]} * {core.side} + {lane['lane']}")
        step = out.index(first if core.is_mirrored else f"{lane['band']} * {core.inputs} + {first}")
        place = f"%{index}s[{line}, {step}] : {self._block}"
        if core.inputs == 1:
            return out.value(f"memref.load {place}")
        return out.value(f"vector.load {place}, {_vector(core.inputs, self.element)}")

    def _multiply(self, rows: str, columns: str, sums: str) -> str:
        # The generic syntax is the one that did not change between MLIR 19 and 22.
        core, operand = self._core, _vector(self._core.inputs, self.element)
        family = core.intrinsic.partition(".")[0]
        sizes = {"m": core.side, "n": core.side, "k": core.depth}
        sizes |= {"blocks": 1} if family == "mfma" else {}
        attributes = ", ".join(f"{name} = {size} : i32" for name, size in sizes.items())
        return self.out.value(
            f'"amdgpu.{family}"({rows}, {columns}, {sums}) {{{attributes}}} '
            f": ({operand}, {operand}, {self._sums}) -> {self._sums}"
        )

    def _store_sums(self, sums: str, group: str, first_row: str, column: str) -> None:
        conv, out, result = self.conv, self.out, self.conv.result
        pixel, element = self._pixel(column), TYPES[self.element.sum]
        for place, row in enumerate(self._core.rows):
            at = {**pixel, "g": group, "k": out.index(f"{first_row} + {row}")}
            total = out.value(f"vector.extract {sums}[{place}] : {element} from {self._sums}")
            inside = [(at["k"], conv.sizes["k"]), (column, conv.count("nhw"))]
            self.store(self.finish(total, at), result.tensor, offset(result.strides, at), inside)


def _mirrored(window: Window, place: str, size: int) -> str:
    """The place, counted from the other end if the filter slides backwards.

    `linalg` takes no negative dilation. Mirroring both the image and the result has its effect.
    """
    return f"{size - 1} - ({place})" if window.dilation < 0 else place


def _flat(tensor: Tensor) -> str:
    return shaped("memref", (tensor.count,), tensor.element)


def _vector(length: int, element: Element) -> str:
    return TYPES[element] if length == 1 else shaped("vector", (length,), element)
