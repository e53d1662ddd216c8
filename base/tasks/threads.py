"""Running work that releases the GIL, such as Arrow's, on several cores of this process."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from audiolake.base.tasks.pool import cores

Task = TypeVar("Task")
Result = TypeVar("Result")


def map_in_threads(function: Callable[[Task], Result], tasks: Sequence[Task], *, most: int) -> list[Result]:
    """Return the results in the order of the tasks, or raise the error of the first one that failed.

    Either way, no task is still running afterwards, so the caller can clean up.

    Args:
        function: What to do with a task.
        tasks: All of them.
        most: How many may run at a time, however many cores there are. This bounds the memory.

    >>> map_in_threads(abs, [-1, 2, -3], most=2)
    [1, 2, 3]
    """
    count = min(2 * cores(), most, len(tasks))  # more than the cores, since each also waits for the disk
    if count <= 1 or cores() == 1:
        return list(map(function, tasks))
    threads = ThreadPoolExecutor(count)
    try:
        return list(threads.map(function, tasks))
    finally:
        threads.shutdown(cancel_futures=True)
