"""The error that users can act on."""


class MogrError(ValueError):
    """Bad input or settings. The message names the cause, and the shell shows it without a traceback."""
