"""Comparisons, into SCC, a lane mask, or EXEC."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from syncer.amdgpu.emulator.instructions.formula import Formula, Function
from syncer.amdgpu.emulator.statement import Decoder, Statement
from syncer.amdgpu.emulator.waves import Step

_RELATIONS: dict[str, Function] = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}


def _into_exec(kind: str, relation: Function, statement: Statement) -> Step:
    """gfx9 writes a mask as well."""
    if statement.target.generation > 9:
        return Formula(f"exec:mask = {kind} {kind}", relation)(statement)
    return Formula(f"mask exec:mask = {kind} {kind}", lambda a, b: (relation(a, b),) * 2)(statement)


def _integer_comparisons() -> Iterator[tuple[str, Decoder]]:
    for name, relation in _RELATIONS.items():
        for kind in ("u16", "i16", "u32", "i32", "u64", "i64"):
            yield f"v_cmp_{name}_{kind}", Formula(f"mask = {kind} {kind}", relation)
            yield f"v_cmpx_{name}_{kind}", partial(_into_exec, kind, relation)
        scalar = name.replace("ne", "lg")
        for kind, constant in (("u32", "uimm16"), ("i32", "simm16")):
            yield f"s_cmp_{scalar}_{kind}", Formula(f"scc = {kind} {kind}", relation)
            yield f"s_cmpk_{scalar}_{kind}", Formula(f"scc = {kind} {constant}", relation)


TABLE: dict[str, Decoder] = {
    **dict(_integer_comparisons()),
    "s_cmp_eq_u64": Formula("scc = u64 u64", np.equal),
    "s_cmp_lg_u64": Formula("scc = u64 u64", np.not_equal),
    "v_cmp_u_f32": Formula("mask = f32 f32", lambda a, b: np.isnan(a) | np.isnan(b)),
    "v_cmp_o_f32": Formula("mask = f32 f32", lambda a, b: ~(np.isnan(a) | np.isnan(b))),
}
