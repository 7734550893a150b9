"""Turning the machine's failures into messages that give the cause and the remedy."""

import errno
import re
from collections.abc import Iterator
from contextlib import contextmanager

from profiling.errors import RunError

_OUT_OF_MEMORY = re.compile("out of memory|can't allocate memory|not enough memory|bad_alloc")
_KEPT = "Finished work is kept, and the same command continues from it."

_NO_MEMORY = (
    f"Out of memory. {_KEPT} Close other programs, leave a large model out of --baselines, "
    "or on a GPU try --set compute.cuda_graphs=false. A lower search.batch_size or "
    "train.batch_size also helps, but the search or every model then trains again."
)


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno is None:
            raise
        if error.errno == errno.ENOMEM:
            raise RunError(_NO_MEMORY) from error
        place = f" ({error.filename})" if error.filename else ""
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            cause = f"The disk is full: {error.strerror}{place}."
            raise RunError(f"{cause} Free some space. {_KEPT}") from error
        raise RunError(f"{error.strerror}{place}. {_KEPT}") from error
    except (MemoryError, RuntimeError) as error:
        if not isinstance(error, MemoryError) and not _OUT_OF_MEMORY.search(str(error)):
            raise
        raise RunError(_NO_MEMORY) from error
