"""The two ways in which reading or running a kernel ends without an output."""


class UnsupportedError(Exception):
    """This package does not know something, which says nothing about the compiler."""


class FaultError(Exception):
    """The code does something that no correct kernel does."""

    rule = "emulator-fault"


class DescriptorError(FaultError):
    """The kernel descriptor or the metadata does not fit the code, or the launch."""

    rule = "descriptor"


class RaceError(FaultError):
    """Two accesses to a byte of LDS may happen in either order."""

    rule = "lds-race"


class BoundsError(FaultError):
    """An access lies outside every buffer, or outside LDS or scratch memory."""

    rule = "out-of-bounds"


class EndlessLoopError(FaultError):
    """A kernel has run for longer than it can need."""

    rule = "endless-loop"
