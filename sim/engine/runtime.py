"""Settings of the Python runtime that make a simulation quicker."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

_controller = cache(ThreadpoolController)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Keep BLAS to one thread: the arrays are small, so further threads would only spin."""
    with _controller().limit(limits=1, user_api="blas"):
        yield


@contextmanager
def lean_runtime() -> Iterator[None]:
    """Also pause the garbage collector: tasks are many and live to the end, so it would find nothing."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        with one_blas_thread():
            yield
    finally:
        if was_on:
            gc.enable()
