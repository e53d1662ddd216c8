"""Running a function on a daemon thread that is used again. A new one costs a tenth of a small query."""

import os
import threading
from collections.abc import Callable
from queue import SimpleQueue

_Inbox = SimpleQueue[Callable[[], None]]
_idle: list[_Inbox] = []  # one for each thread that waits for work
os.register_at_fork(after_in_child=_idle.clear)


def start(work: Callable[[], None]) -> None:
    """Begin `work` at once, and do not wait for it. It must catch its own exceptions.

    >>> done = threading.Event()
    >>> start(done.set)
    >>> done.wait()
    True
    """
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = SimpleQueue()
        threading.Thread(target=_serve, args=(inbox,), name="audiolake-query", daemon=True).start()
    inbox.put(work)


def _serve(inbox: _Inbox) -> None:
    while True:
        inbox.get()()
        _idle.append(inbox)
