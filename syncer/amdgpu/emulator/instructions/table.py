"""From an instruction's text to something that executes it."""

from syncer.amdgpu.counters import Counter, counters_raised, waited_for
from syncer.amdgpu.emulator.instructions import (
    buffer,
    compare,
    control,
    data_share,
    dual,
    floating,
    integer,
    lanes,
    matrix,
    packed,
    scalar,
    transfer,
)
from syncer.amdgpu.emulator.statement import Decoder, Statement
from syncer.amdgpu.emulator.waves import Step, Waves
from syncer.amdgpu.errors import UnsupportedError
from syncer.amdgpu.registers import Register
from syncer.amdgpu.targets import Target

_FAMILIES = (
    *(scalar, integer, floating, packed, compare, lanes, matrix),
    *(transfer, buffer, data_share, control),
)
DECODERS: dict[str, Decoder] = {
    mnemonic: decoder for family in _FAMILIES for mnemonic, decoder in family.TABLE.items()
}


def decode(text: str, target: Target) -> tuple[Step, list[Register]]:
    """With the registers that it names."""
    if text.startswith("."):
        raise UnsupportedError(f"the directive {text.split()[0]} among instructions")
    if (counts := waited_for(text)) is not None:
        return control.wait(counts), []
    statements = [Statement(half, target) for half in text.split(" :: ")]
    if len(statements) > 1:
        step = dual.decode(statements)
    elif (decoder := DECODERS.get(statements[0].mnemonic)) and "_dpp" not in statements[0].name:
        step = decoder(statements[0])
    else:
        raise UnsupportedError(f"the instruction {statements[0].name[:60]}")
    for statement in statements:
        statement.finish()
    for counter in counters_raised(statements[0].syntax, target):
        step = _counted(step, counter)
    return step, [register for statement in statements for register in statement.registers]


def _counted(operation: Step, counter: Counter) -> Step:
    def step(waves: Waves) -> None:
        waves.issued[counter] += waves.active[:, 0]
        operation(waves)

    return step
