"""The two kinds of error that reach a user as a plain message."""


class InputError(ValueError):
    """Something the user gave is wrong, and the message names it. Commands exit with 2."""


class Fault(RuntimeError):
    """A device, link, disk or process failed. Commands exit with 1."""
