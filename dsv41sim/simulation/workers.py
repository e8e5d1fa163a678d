"""Where replays run side by side: any executor, a Dask cluster, or local processes."""

import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib.util import find_spec
from threading import Thread
from typing import Any, TypeVar

from dsv41sim import progress
from dsv41sim.errors import InputError

T = TypeVar("T")

MAX_WORKERS = 4
CONNECT_TIMEOUT_S = 10


def in_parallel(
    executor: Executor, function: Callable[..., T], calls: Sequence[Sequence[Any]]
) -> Iterator[T]:
    """The results of the calls, in their order."""
    futures = [executor.submit(function, *arguments) for arguments in calls]
    return (future.result() for future in futures)


@contextmanager
def workers(executor: Executor | None = None, scheduler: str | None = None) -> Iterator[Executor]:
    """The caller's executor, or a Dask cluster's, or local processes that end with the block."""
    if executor is not None:
        yield executor
    elif scheduler is not None:
        with _dask_client(scheduler) as client:
            yield client.get_executor(pure=False)
    else:
        others = set(multiprocessing.active_children())
        with ProcessPoolExecutor(min(MAX_WORKERS, os.cpu_count() or 1), initializer=_start_worker) as pool:
            try:
                yield pool
            except BaseException:
                for worker in set(multiprocessing.active_children()) - others:
                    worker.kill()
                raise


def given_workers(
    executor: Executor | None, scheduler: str | None
) -> AbstractContextManager[Executor | None]:
    """`workers`, for replays that are too few or too short to be worth local processes."""
    return workers(executor, scheduler) if executor or scheduler else nullcontext()


def _start_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent gets Ctrl-C too, and ends its workers quietly
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    progress.hide()
    Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """A parent that is killed outright cannot end its workers."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _dask_client(address: str) -> Any:
    if not find_spec("distributed"):
        raise InputError("--scheduler needs Dask. Install it with: pip install 'dsv41sim[dask]'")
    from distributed import Client

    try:
        return Client(address, timeout=CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot reach a Dask scheduler at {address}: {error}. Check the address.") from None
