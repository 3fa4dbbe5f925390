"""The error that the command line shows without a traceback."""


class InputError(ValueError):
    """A file or option that the user gave cannot be used. The message names the cause."""
