"""A case as a function on tensors for IREE, and the launches that IREE's host code makes of it.

The function is what a framework's importer would write: it pads, convolves, and applies the
epilogue. IREE chooses the dispatches, their tiles and their matrix instructions.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from syncer.conv.cases.case import ConvCase, Operation
from syncer.conv.frontends.correlation import Correlation, Operand
from syncer.conv.frontends.mlir_text import (
    TYPES,
    Writer,
    generic_attributes,
    image_place,
    shaped,
    write_epilogue,
)
from syncer.conv.launch import Extent, Launch, Plan, Pointer, Scalar
from syncer.conv.tensors import Element

FLAGS = (
    "--iree-hal-target-device=hip",
    # Without this, padding is a dispatch of its own that copies the image.
    "--iree-dispatch-creation-enable-fuse-padding-into-linalg-consumer-ops",
    # With these, the host code is one function, whose dispatches name their buffers.
    "--iree-hal-indirect-command-buffers=false",
    "--iree-hal-memoization=false",
    "--compile-to=hal",
    "--mlir-elide-elementsattrs-if-larger=16",
)

_CONSTANT = re.compile(r"(%[\w-]+) = arith\.constant (-?\d+) : (?:index|i\d+)")
_ARGUMENT = re.compile(r"(%\w+) = hal\.buffer_view\.buffer<%arg(\d+) ")
_ALLOCATION = re.compile(r"(%\w+) = hal\.device\.queue\.alloca<.*!hal\.buffer\{(%\w+)\}")
_RESULT = re.compile(r"hal\.buffer_view\.create buffer\((%\w+) : !hal\.buffer\)\[%c0,")
# Older versions call a kernel an export, and newer ones a function.
_KERNEL = re.compile(r"(%\w+) = hal\.executable\.(?:lookup|export)\.\w+ .*::@([\w$]+)\)")
_DISPATCH = re.compile(
    r"hal\.command_buffer\.dispatch<.*?\)\[(%\w+)\] workgroups\(\[(.*?)\]\)"
    r"(?: constants\(\[(.*?)\]\))? bindings\(\[(.*?)\]\) flags",
    re.DOTALL,
)
_BINDING = re.compile(r"\((%\w+) : !hal\.buffer\)\[(%\w+),")
_FILL = re.compile(r"hal\.command_buffer\.fill_buffer<.*> target\((%\w+) .* pattern\((%\w+) ")
_TRANSFER = re.compile(r"hal\.(?:command_buffer|device\.queue)\.(?:fill|copy|update)\w*")


class UnreadHostError(Exception):
    """IREE's host code does something that cannot be turned into a plan."""


class _Value(NamedTuple):
    """A tensor value of the function."""

    name: str
    sizes: Mapping[str, int]
    """By index, in the order of its dimensions."""
    element: Element

    @property
    def type(self) -> str:
        return shaped("tensor", self.sizes.values(), self.element)


def write_function(case: ConvCase) -> str:
    """The source of a case. Its arguments are `Correlation.arguments`, but for the result."""
    return f"// {case}\n{_Function(case).write()}"


def read_plan(case: ConvCase, host: str, workgroup_of: Callable[[str], Extent]) -> Plan:
    """The launches in the host code that `FLAGS` makes IREE print. Raises UnreadHostError."""
    *inputs, result = Correlation(case).arguments
    host = host.partition("util.func public @conv")[2]
    numbers = {name: int(number) for name, number in _CONSTANT.findall(host)}
    has_fills = _check_transfers(host, numbers)
    kernels = dict(_KERNEL.findall(host))
    buffers = {name: inputs[int(place)].name for name, place in _ARGUMENT.findall(host)}
    buffers |= dict.fromkeys(_RESULT.findall(host), result.name)
    try:
        workspaces = {
            buffers.setdefault(name, f"workspace {number}"): numbers[size]
            for number, (name, size) in enumerate(_ALLOCATION.findall(host))
            if name not in buffers
        }
        launches = []
        for kernel, grid, constants, bindings in _DISPATCH.findall(host):
            x, y, z = (numbers[name] for name in grid.split(", "))
            arguments: tuple[Pointer | Scalar, ...] = (
                *(Pointer(buffers[name], numbers[at]) for name, at in _BINDING.findall(bindings)),
                *(Scalar(numbers[name]) for name in constants.split(", ") if name),
            )
            symbol = kernels[kernel]
            launches.append(Launch(symbol, (x, y, z), workgroup_of(symbol), arguments))
    except KeyError as unknown:
        raise UnreadHostError(f"the value of {unknown.args[0]} is not known") from None
    if not launches or len(launches) != host.count("hal.command_buffer.dispatch"):
        raise UnreadHostError("its dispatches are not written as syncer expects")
    return Plan(case, tuple(launches), workspaces, starts_zeroed=has_fills)


def _check_transfers(host: str, numbers: Mapping[str, int]) -> bool:
    """Whether the host code fills memory with zeros. Raises UnreadHostError for other transfers.

    A plan can only start with zeros, so no earlier dispatch may have used a buffer that is filled.
    """
    transfers = list(_TRANSFER.finditer(host))
    for transfer in transfers:
        fill = _FILL.match(host, transfer.start())
        used = {name for name, _ in _BINDING.findall(_FILL.sub("", host[: transfer.start()]))}
        if not fill or numbers.get(fill[2]) != 0 or fill[1] in used:
            raise UnreadHostError(f"it uses {transfer[0]}")
    return bool(transfers)


class _Function:
    """Writes the function `@conv`."""

    def __init__(self, case: ConvCase) -> None:
        self._out, self._conv = Writer(), Correlation(case)

    def write(self) -> Writer:
        conv, out = self._conv, self._out
        filters, image, result = map(_value_of, (conv.filter, conv.image, conv.result))
        channels = {index: conv.sizes[index] for index in "gk"}
        extras = [_Value(f"%{tensor.name}", channels, tensor.element) for tensor in conv.extras]
        arguments = ", ".join(f"{value.name}: {value.type}" for value in (filters, image, *extras))
        with out.region(f"func.func @conv({arguments}) -> {result.type}"):
            if conv.case.operation is Operation.BACKWARD_DATA:
                filters, image = self._reversed(filters), self._spread(image)
            else:
                image = self._padded(image)
            sums = self._convolve(image, filters, result.sizes)
            finished = self._empty(result.sizes, result.element)
            with self._generic([sums, *extras], finished) as (name, (total, *loaded, _)):
                by_name = {t.name: value for t, value in zip(conv.extras, loaded, strict=True)}
                self._yield(write_epilogue(out, conv, total, by_name), result.element)
            out.line(f"return {name} : {result.type}")
        return out

    def _padded(self, image: _Value) -> _Value:
        conv, out = self._conv, self._out
        low, sizes = dict.fromkeys(image.sizes, 0), dict(image.sizes)
        for window in conv.windows:
            index = window.indices[2]
            low[index] = -window.start
            sizes[index] = max(conv.reach(window), sizes[index] + low[index])
            # IREE drops a loop of one trip, and then wants the image to end where the filter does.
            if conv.sizes[window.indices[0]] == 1 and sizes[index] > conv.reach(window):
                return self._spread(image)
        if sizes == image.sizes:
            return image
        high = [sizes[index] - image.sizes[index] - low[index] for index in sizes]
        zero, padded = out.constant(0, image.element), _Value(out.name(), sizes, image.element)
        operation = f"{padded.name} = tensor.pad {image.name} low{list(low.values())} high{high}"
        with out.region(operation, f" : {image.type} to {padded.type}"):
            out.line(f"^bb0({', '.join(f'{out.name()}: index' for _ in sizes)}):")
            out.line(f"tensor.yield {zero} : {TYPES[image.element]}")
        return padded

    def _spread(self, image: _Value) -> _Value:
        """What the filter reaches of the image, padded and with any zeros between its elements."""
        conv, out = self._conv, self._out
        reach = {window.indices[2]: conv.reach(window) for window in conv.windows}
        spread = self._empty({**image.sizes, **reach}, image.element)
        with self._generic([], spread) as (name, _):
            at = self._indices(spread)
            for window in conv.windows:
                at[window.indices[2]] += f" + {conv.first_place(window)}"
            places, conditions = image_place(conv, at)
            inside, first = out.all_below(*conditions), out.index(0)
            for index, place in places.items():
                at[index] = out.value(f"arith.select {inside}, {out.index(place)}, {first} : index")
            element, zero = self._extract(image, at), out.constant(0, image.element)
            chosen = f"arith.select {inside}, {element}, {zero} : {TYPES[image.element]}"
            self._yield(out.value(chosen), image.element)
        return spread._replace(name=name)

    def _reversed(self, filters: _Value) -> _Value:
        with self._generic([], self._empty(filters.sizes, filters.element)) as (name, _):
            at = self._indices(filters)
            at |= {tap: self._out.index(f"{filters.sizes[tap] - 1} - {at[tap]}") for tap in "yx"}
            self._yield(self._extract(filters, at), filters.element)
        return filters._replace(name=name)

    def _convolve(self, image: _Value, filters: _Value, sizes: Mapping[str, int]) -> _Value:
        out, element = self._out, image.element.sum
        empty, zero = self._empty(sizes, element), out.constant(0, element)
        fill = f"linalg.fill ins({zero} : {TYPES[element]}) outs({empty.name} : {empty.type})"
        zeros = empty._replace(name=out.value(f"{fill} -> {empty.type}"))
        summed = "".join(index for index in filters.sizes if index in "cyx")
        with self._generic([image, filters], zeros, summed) as (name, (*factors, so_far)):
            left, right = (out.convert(factor, image.element, element) for factor in factors)
            product = out.arithmetic("mul", left, right, element)
            self._yield(out.arithmetic("add", so_far, product, element), element)
        return zeros._replace(name=name)

    @contextmanager
    def _generic(
        self, inputs: Sequence[_Value], output: _Value, summed: str = ""
    ) -> Iterator[tuple[str, list[str]]]:
        """Write a `linalg.generic`. Yields its result's name, and those of its body's arguments."""
        out, operands = self._out, [*inputs, output]
        sliding = {
            w.indices[2]: f"{w.indices[0]} * {w.stride} + {w.indices[1]} * {abs(w.dilation)}"
            for w in self._conv.windows
            if summed
        }
        subscripts = ([sliding.get(index, index) for index in value.sizes] for value in operands)
        attributes = generic_attributes("".join(output.sizes) + summed, subscripts, summed)
        names, types = ", ".join(v.name for v in inputs), ", ".join(v.type for v in inputs)
        ins = f"ins({names} : {types}) " if inputs else ""
        name, arguments = out.name(), {out.name(): TYPES[value.element] for value in operands}
        operation = f"linalg.generic {attributes} {ins}outs({output.name} : {output.type})"
        with out.region(f"{name} = {operation}", f" -> {output.type}"):
            out.line(f"^bb0({', '.join(f'{value}: {kind}' for value, kind in arguments.items())}):")
            yield name, list(arguments)

    def _empty(self, sizes: Mapping[str, int], element: Element) -> _Value:
        kind = shaped("tensor", sizes.values(), element)
        return _Value(self._out.value(f"tensor.empty() : {kind}"), sizes, element)

    def _indices(self, output: _Value) -> dict[str, str]:
        loops = enumerate(output.sizes)
        return {index: self._out.value(f"linalg.index {loop} : index") for loop, index in loops}

    def _extract(self, tensor: _Value, at: Mapping[str, str]) -> str:
        subscripts = ", ".join(at[index] for index in tensor.sizes)
        return self._out.value(f"tensor.extract {tensor.name}[{subscripts}] : {tensor.type}")

    def _yield(self, value: str, element: Element) -> None:
        self._out.line(f"linalg.yield {value} : {TYPES[element]}")


def _value_of(operand: Operand) -> _Value:
    sizes = {index: operand.sizes[index] for index in operand.order}
    return _Value(f"%{operand.tensor.name}", sizes, operand.tensor.element)
