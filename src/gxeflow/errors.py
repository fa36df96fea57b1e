"""Failures that a user can act on. Commands print these without a traceback."""

from os import PathLike


class GxeflowError(Exception):
    """Base of every failure that gxeflow explains itself."""


class InputError(GxeflowError, ValueError):
    """A fault in a file or an argument, reported as `file: place: cause`."""

    def __init__(self, cause: str, *, file: str | PathLike[str] | None = None, place: str | None = None) -> None:
        self.cause, self.file, self.place = cause, file, place
        super().__init__(": ".join(str(part) for part in (file, place, cause) if part is not None))


class DeviceError(GxeflowError):
    """A GPU that was promised is absent."""


class ConvergenceError(GxeflowError):
    """An iteration reached its limit."""


class PreemptedError(GxeflowError):
    """The job was told to end, and has saved its state."""
