"""Features whose libraries are installed only on request."""

from collections.abc import Iterator
from contextlib import contextmanager

from alohac.ir.errors import InputError


@contextmanager
def needing_extra(extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(f"this needs {error.name}; install it with: pip install 'alohac[{extra}]'") from None
