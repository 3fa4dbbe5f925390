"""Read and write in other threads, while the model works."""

import contextlib
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any


def read_ahead[T](items: Iterator[T]) -> Generator[T, None, None]:
    """Yield the same items, and fetch each while the one before it is in use."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item


@contextlib.contextmanager
def write_behind(write: Callable[..., None]) -> Iterator[Callable[..., None]]:
    """Yield a function that queues calls to ``write``. Two may wait, and all run before the end."""
    waiting: deque[Future] = deque()

    def submit(*args: Any) -> None:
        while len(waiting) > 1:
            waiting.popleft().result()
        waiting.append(pool.submit(write, *args))

    with ThreadPoolExecutor(1) as pool:
        yield submit
        for future in waiting:
            future.result()
