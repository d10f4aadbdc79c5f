"""From an instruction's text to something that executes it."""

from syncer.validate.conv.emulator.errors import UnsupportedError
from syncer.validate.conv.emulator.instructions import (
    compare,
    control,
    dual,
    floating,
    integer,
    lanes,
    matrix,
    scalar,
    transfer,
)
from syncer.validate.conv.emulator.statement import Decoder, Register, Statement
from syncer.validate.conv.emulator.targets import Target
from syncer.validate.conv.emulator.waves import Step

_FAMILIES = (scalar, integer, floating, compare, lanes, matrix, transfer, control)
DECODERS: dict[str, Decoder] = {
    mnemonic: decoder for family in _FAMILIES for mnemonic, decoder in family.TABLE.items()
}


def decode(text: str, target: Target) -> tuple[Step, list[Register]]:
    """With the registers that it names."""
    statements = [Statement(half, target) for half in text.split(" :: ")]
    if len(statements) > 1:
        step = dual.decode(statements)
    elif decoder := DECODERS.get(statements[0].mnemonic):
        step = decoder(statements[0])
    else:
        raise UnsupportedError(f"the instruction {statements[0].name[:60]}")
    for statement in statements:
        statement.finish()
    return step, [register for statement in statements for register in statement.registers]
