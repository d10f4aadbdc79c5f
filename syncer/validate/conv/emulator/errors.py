"""The two ways in which a run ends without an output."""


class UnsupportedError(Exception):
    """The emulator does not know this, which says nothing about the compiler."""


class FaultError(Exception):
    """The code does something that no correct kernel does."""
