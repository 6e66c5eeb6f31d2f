"""The errors that reach users, each with its exit status."""


class AlohacError(Exception):
    """A failure whose message says what to do; the command line shows it without a traceback."""

    status = 2


class InputError(AlohacError):
    """A file, flag or tool that alohac cannot work with."""


class IRError(InputError):
    """IR that breaks a rule."""


class ConstraintError(AlohacError):
    """The input is sound, but a check or a constraint failed."""

    status = 1


def require(condition: object, message: str) -> None:
    if not condition:
        raise IRError(message)
