"""Turns running out of memory into an error with advice."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from tactus_policy.errors import InputError

# PyTorch's allocators raise a RuntimeError, which for the CPU has no class of its own.
ALLOCATOR = re.compile(
    "out of memory|can't allocate memory|not enough memory|bad_alloc"
)


@contextmanager
def explained(advice: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not ALLOCATOR.search(str(error)):
            raise
        cause = str(error).partition("\n")[0] or type(error).__name__
        raise InputError(f"there is not enough memory ({cause}).\n{advice}") from error
