"""Running pure tasks, in order, in this process or its threads, in a pool of fresh processes, or on Ray."""

import os
import pickle
import shutil
import signal
import tempfile
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain, cycle, islice
from typing import TYPE_CHECKING, Any, TypeVar

from audiolake.base.errors import UsageError, WorkerError, check_choice, check_positive

if TYPE_CHECKING:
    from audiolake.base.tasks.cluster import Cluster

Task = TypeVar("Task")
Result = TypeVar("Result")
MAX_DEFAULT_JOBS = 8
THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS")
PARENT_CHECK_SECONDS = 0.2


def cores() -> int:
    """Count the cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


class Pool:
    """Up to `jobs` processes, started when there are two tasks to share. Use it in a `with` block.

    loky starts them afresh, since Polars, DuckDB and deltalake do not survive a fork, and without
    importing the user's script again, so that it needs no `__main__` guard.

    Args:
        jobs: How many tasks run at a time. By default, one for each core.
        engine: "local" for this machine, or "ray" for a Ray cluster. On Ray a task may run twice, so it
            must write only under new names, or the same bytes again.
        gpus: This machine's GPUs, if the tasks can use one. Where the engine has GPUs, each worker then
            sees one of them, and by default there is a worker for each.
        needs_gpu: Refuse to run if the engine has none.

    >>> with Pool(jobs=1) as pool:
    ...     list(pool.map(abs, [-1, 2, -3]))
    [1, 2, 3]
    """

    def __init__(
        self,
        jobs: int | None = None,
        engine: str = "local",
        *,
        gpus: Sequence[str] | None = None,
        needs_gpu: bool = False,
    ) -> None:
        check_choice("--engine", engine, ("local", "ray"))
        check_positive("jobs", jobs, whole=True)
        self._jobs = jobs
        self._gpus, self._needs_gpu = gpus, needs_gpu
        self._executors: list[Any] = []  # one, or one for each worker with a GPU
        self._threads: ThreadPoolExecutor | None = None
        self._task_folder = ""  # lasts as long as the processes
        self._cluster: Cluster | None = None
        if engine == "ray":
            from audiolake.base.tasks import cluster

            self._cluster = cluster.Cluster(jobs, self.jobs, None if gpus is None else len(gpus))

    @property
    def jobs(self) -> int:
        """How many tasks run at a time: by default one per core of this machine, or of the cluster."""
        if self._jobs:
            return self._jobs
        if self._cluster:
            return self._cluster.gpus() or self._cluster.cpus()
        return len(self._gpus) if self._gpus else min(cores(), MAX_DEFAULT_JOBS)

    @property
    def shares_a_disk(self) -> bool:
        """Whether tasks run in other processes of this machine."""
        return self._cluster is None and self.jobs > 1

    def map(
        self,
        function: Callable[[Task], Result],
        tasks: Iterable[Task],
        *,
        releases_gil: bool = False,
        has_large_tasks: bool = False,
    ) -> Iterator[Result]:
        """Yield results in the order of the tasks, holding only a few of either at a time.

        Args:
            function: What to do with a task.
            tasks: They are taken only as workers become free.
            releases_gil: The function spends its time outside Python. On this machine it then runs in
                threads, which need no start and no copy of the results.
            has_large_tasks: Each holds megabytes. They then reach this machine's processes as temporary
                files, which takes a third of the time that a pipe does.
        """
        if self._needs_gpu and not (self._cluster.gpus() if self._cluster else self._gpus):
            where = "The Ray cluster has no GPU" if self._cluster else "PyTorch sees no GPU"
            raise UsageError(
                f"{where}. Check the driver and CUDA_VISIBLE_DEVICES, or leave out the option gpu."
            )
        if self._cluster:
            yield from self._cluster.map(function, tasks)
            return
        tasks = iter(tasks)
        first_two = list(islice(tasks, 2))
        tasks = chain(first_two, tasks)
        if self.jobs == 1 or (len(first_two) < 2 and not self._gpus):
            yield from map(function, tasks)
        elif releases_gil:
            self._threads = self._threads or ThreadPoolExecutor(self.jobs)
            yield from self._map_on([self._threads], function, tasks)
        elif has_large_tasks:
            yield from self._map_through_files(function, tasks)
        else:
            yield from self._map_in_processes(function, tasks)

    def _map_through_files(
        self, function: Callable[[Task], Result], tasks: Iterable[Task]
    ) -> Iterator[Result]:
        """Hand each task over in a file. A finished task's is used again, which needs no fresh pages."""
        free: list[str] = []
        in_use: deque[str] = deque()  # in the order of the tasks, and so of the results

        def save(task: Task) -> str:
            path = free.pop() if free else os.path.join(self._task_folder, uuid.uuid4().hex)
            in_use.append(path)
            _save_task(task, path)
            return path

        for result in self._map_in_processes(partial(_run_saved_task, function), map(save, tasks)):
            free.append(in_use.popleft())
            yield result
        for path in free:
            os.unlink(path)

    def _map_in_processes(
        self, function: Callable[[Task], Result], tasks: Iterable[Task]
    ) -> Iterator[Result]:
        from loky import BrokenProcessPool

        self._executors = self._executors or self._start_executors()
        try:
            yield from self._map_on(self._executors, function, tasks)
        except BrokenProcessPool:
            raise WorkerError(
                "A worker process died, perhaps for lack of memory, and the job was not finished. "
                "Run this again, with fewer --jobs if it happens again."
            ) from None

    def _map_on(
        self, executors: Sequence[Any], function: Callable[[Task], Result], tasks: Iterable[Task]
    ) -> Iterator[Result]:
        most_running = 2 * self.jobs if self._gpus else self.jobs + 1
        running: deque[tuple[Any, Any]] = deque()  # each future, with its executor
        for task in tasks:
            busy = [executor for future, executor in running if not future.done()]
            executor = min(executors, key=busy.count)
            running.append((executor.submit(function, task), executor))
            if len(running) > most_running:
                yield running.popleft()[0].result()
        while running:
            yield running.popleft()[0].result()

    def _start_executors(self) -> list[Any]:
        from loky import ProcessPoolExecutor

        threads = dict.fromkeys(THREAD_VARIABLES, str(max(cores() // self.jobs, 1)))
        self._task_folder = tempfile.mkdtemp(prefix="audiolake-tasks-")
        arguments = (os.getpid(), self._task_folder)
        start = partial(ProcessPoolExecutor, initializer=_start_worker, initargs=arguments)
        if not self._gpus:
            return [start(max_workers=self.jobs, env=threads)]
        gpus = islice(cycle(self._gpus), self.jobs)
        return [start(max_workers=1, env=threads | {"CUDA_VISIBLE_DEVICES": gpu}) for gpu in gpus]

    def __enter__(self) -> "Pool":
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if self._cluster:
            self._cluster.close()
        if self._threads:
            self._threads.shutdown(cancel_futures=True)
            self._threads = None
        while self._executors:
            self._executors.pop().shutdown(wait=True, kill_workers=error_type is not None)
        if self._task_folder:
            shutil.rmtree(self._task_folder, ignore_errors=True)


def _save_task(task: object, path: str) -> None:
    """Write a task over the start of a file, in a folder that only this user can reach."""
    import cloudpickle

    try:
        with open(path, "r+b" if os.path.exists(path) else "wb") as file:
            cloudpickle.dump(task, file)
    except OSError as error:
        error.filename = path  # a failed write does not say which disk is full
        raise


def _run_saved_task(function: Callable[[Any], Result], path: str) -> Result:
    with open(path, "rb") as file:
        task = pickle.load(file)
    return function(task)


def _start_worker(parent_pid: int, task_folder: str) -> None:
    """Leave Ctrl-C to the parent, and never outlive it. If it is killed, remove the tasks that it saved."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def exit_with_parent() -> None:
        while os.getppid() == parent_pid:
            time.sleep(PARENT_CHECK_SECONDS)
        shutil.rmtree(task_folder, ignore_errors=True)
        os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()
