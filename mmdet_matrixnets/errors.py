"""The errors that the command line shows without a traceback."""


class InputError(ValueError):
    """A file or option that the user gave cannot be used. The message names the cause."""


class DivergenceError(FloatingPointError):
    """The loss or the weights are no longer finite."""


def printable(text: object) -> str:
    """Spell out control characters, so that a class or file name cannot redraw the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))
