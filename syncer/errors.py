"""The ways in which a command fails. Each has its own exit status and JSON code."""

from syncer.credentials import without_credentials


class SyncerError(Exception):
    """A failure whose message is written for the user and says what to do next."""

    status: int
    code: str

    def __str__(self) -> str:
        return without_credentials(super().__str__())


class CheckError(SyncerError):
    """The verdict is no."""

    status = 1
    code = "failed"


class UsageError(SyncerError):
    """Bad usage, config or REF."""

    status = 2
    code = "usage"


class ConflictError(SyncerError):
    """A conflict is predicted, or still waits to be resolved."""

    status = 3
    code = "conflict"


class RefusedError(SyncerError):
    """Going on would be unsafe."""

    status = 4
    code = "refused"


class ExternalError(SyncerError):
    """git, GitHub or another outside program failed."""

    status = 5
    code = "external"


class ServerError(ExternalError):
    """A request to GitHub or Jenkins failed."""

    def __init__(self, message: str, answer: int | None = None) -> None:
        super().__init__(message)
        self.answer = answer

    @property
    def is_refusal(self) -> bool:
        """The request had no effect, which is not known after a 5xx or a lost connection."""
        return self.answer is not None and self.answer < 500


class InterruptError(SyncerError):
    """Ctrl-C, with the status that shells give it."""

    status = 130
    code = "interrupted"
