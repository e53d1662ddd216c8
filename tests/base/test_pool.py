"""Tasks that run in threads, and tasks that travel as files."""

import os
import resource
import subprocess
import sys
import threading
import time

import pytest

from audiolake.base.tasks import pool, threads
from audiolake.base.tasks.pool import Pool


def test_threads_run_side_by_side_and_answer_in_order():
    both = threading.Barrier(2, timeout=60)

    def square(number):
        both.wait()
        return number**2

    with Pool(jobs=2) as pool:
        assert list(pool.map(square, range(10), releases_gil=True)) == [n**2 for n in range(10)]


def test_no_thread_is_still_writing_when_an_error_comes_back(monkeypatch):
    monkeypatch.setattr(threads, "cores", lambda: 2)
    both = threading.Barrier(2, timeout=60)
    ended = []

    def write(number):
        both.wait()
        if number == 0:
            raise OSError("the disk is full")
        time.sleep(0.1)
        ended.append(number)

    with pytest.raises(OSError, match="full"):
        threads.map_in_threads(write, [0, 1], most=2)
    assert ended == [1]


@pytest.mark.slow
@pytest.mark.parametrize("ending, status", [("pass", 0), ("os.kill(os.getpid(), 9)", -9)])
def test_large_tasks_leave_no_file_behind(tmp_path, ending, status):
    code = f"""import os
from audiolake.base.tasks.pool import Pool
with Pool(jobs=2) as pool:
    sizes = pool.map(len, (bytes(n << 20) for n in range(9)), has_large_tasks=True)
    assert [next(sizes) >> 20 for _ in range(5)] == [0, 1, 2, 3, 4]
    assert os.listdir(os.environ["TMPDIR"])
    {ending}"""
    # The output is read to its end, which comes when the workers have ended too.
    done = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | {"TMPDIR": str(tmp_path)}, capture_output=True
    )
    assert (done.returncode, list(tmp_path.iterdir())) == (status, []), done.stderr


@pytest.mark.slow
def test_large_tasks_of_any_size_arrive_whole_through_a_few_files():
    tasks = [bytes([number]) * (number * 7919 % 50_000) for number in range(60)]
    with Pool(jobs=2) as workers:
        first = workers.map(bytes, tasks, has_large_tasks=True)
        second = workers.map(bytes, tasks[::-1], has_large_tasks=True)
        for index, results in enumerate(zip(first, second, strict=True)):
            assert results == (tasks[index], tasks[-1 - index])
            assert len(os.listdir(workers._task_folder)) <= 8
        assert index == len(tasks) - 1
        assert not os.listdir(workers._task_folder)


def test_a_task_that_finds_no_room_names_its_file(tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    pool._save_task(b"", str(tmp_path / "task"))  # so that its imports are done
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
    try:
        with pytest.raises(OSError, match=tmp_path.name):
            pool._save_task(bytes(2 << 20), str(tmp_path / "task"))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
