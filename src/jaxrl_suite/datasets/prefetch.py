"""Computing the next items of a sequence while the caller works on this one."""

import collections
import itertools
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")


def prefetched(
    make: Callable[[int], T], numbers: Iterable[int], ahead: int
) -> Generator[T, None, None]:
    """Yield `make(k)` for each number in order, with `ahead` more under way in as many threads.

    An error is raised where its item was due. The threads end once the generator is exhausted,
    closed or dropped, each after the item that it is making.
    """
    if not ahead:
        yield from map(make, numbers)
        return
    pool = ThreadPoolExecutor(ahead, thread_name_prefix="jaxrl-prefetch")
    try:
        futures = (pool.submit(make, number) for number in numbers)
        waiting = collections.deque(itertools.islice(futures, ahead))
        while waiting:
            waiting.extend(itertools.islice(futures, 1))
            yield waiting.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # The collector may run this in any thread.
