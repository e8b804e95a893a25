"""Errors that the user can fix. The command line prints them without a traceback."""


class InputError(ValueError):
    """A file, directory or setting is invalid. The message names it and gives the remedy."""


class WriteError(InputError):
    """A file could not be written. The message names the file and the cause."""


class LockError(InputError):
    """Another command is writing the same output."""


class DependencyError(ImportError):
    """A dependency is missing or broken. The message gives the command that installs it."""

    def __init__(self, message: str) -> None:
        # Given the package's name, `python -m mmseg_advstyle` prints the message without traceback.
        super().__init__(message, name=__package__)
