"""Real processes, killed, starved of disk, and racing each other."""

import json
import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from support import write_audio

import audiolake as al

pytestmark = pytest.mark.slow

# Loads the libraries once, then forks a child for each order. The child kills itself at the given audit
# event that touches the store: each open, rename, removal and listing. With 0 it counts them.
KILLER = """
import json, os, signal, sys, warnings
import audiolake as al, audiolake.formats.ingest.run, deltalake, duckdb, soundfile
warnings.simplefilter("ignore")
for line in sys.stdin:
    code, store, point = json.loads(line)
    child = os.fork()
    if not child:
        seen = 0
        def hook(event, arguments):
            global seen
            if arguments and isinstance(arguments[0], str) and arguments[0].startswith(store):
                seen += 1
                if seen == point:
                    os.kill(os.getpid(), signal.SIGKILL)
        sys.addaudithook(hook)
        exec(code)
        print(seen, end=" ", flush=True)
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""
OPERATIONS = {
    "ingest": "al.ingest(store + '/../in', store, id_prefix='new-', shard_size='40KB', jobs=1)",
    "update": "al.open(store).update(text='upper(text)', extra='n')",
    "compact": "al.open(store).compact(shard_size='20KB', jobs=1)",
    "vacuum": "al.open(store).vacuum(0)",
}


def contents(store):
    data = al.open(store)
    assert data.verify(deep=True, jobs=1).problems == []
    return data.sql("select id, text, audio.checksum from manifest order by id").rows()


@pytest.mark.parametrize("operation", OPERATIONS)
def test_sigkill_leaves_the_old_version_or_the_new(small, tmp_path, operation):
    small.update(n="n + 1").delete("speaker = 'a'")
    if operation == "vacuum":
        small.compact(shuffle=True, jobs=1)
    store = str(tmp_path / "trial")
    with subprocess.Popen(
        [sys.executable, "-c", KILLER], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as killer:

        def run(point):
            shutil.rmtree(store, ignore_errors=True)
            shutil.copytree(small.path, store)
            print(json.dumps([OPERATIONS[operation], store, point]), file=killer.stdin, flush=True)
            return list(map(int, killer.stdout.readline().split()))

        events, status = run(0)
        old, new = contents(small.path), contents(store)
        assert status == 0
        points = random.Random(0).sample(range(1, events + 1), min(events, 40))
        assert (
            len(points) >= {"ingest": 35, "update": 10, "compact": 30, "vacuum": 25}[operation]
        )  # a hundred in all
        for point in points:
            assert run(point)[-1] in (-signal.SIGKILL, *([0] if point > events - 8 else []))
            assert contents(store) in (old, new)
            if point % 3 == 0:
                exec(OPERATIONS[operation], {"al": al, "store": store})
                assert contents(store) == new


@pytest.mark.parametrize("limit", [0, 2000, 9000])
@pytest.mark.parametrize("operation", OPERATIONS)
def test_a_full_disk_leaves_the_old_version_or_the_new(small, tmp_path, operation, limit):
    small.delete("speaker = 'a'")
    old, store = contents(small.path), small.path
    arguments = {
        "ingest": [tmp_path / "in", store, "--id-prefix", "new-", "--jobs", "1"],
        "update": [store, "text=text || (select string_agg(md5(i::varchar)) from range(999) t(i))"],
        "compact": [store, "--jobs", "1"],
        "vacuum": [store, "--keep", "0"],
    }[operation]
    # Python would leave its compiled modules cut short too, and they would break every later import.
    program = "import sys; sys.dont_write_bytecode = True; from audiolake.cli import main; main()"
    done = subprocess.run(
        [sys.executable, "-c", program, operation, *arguments],
        capture_output=True,
        text=True,
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"},  # Python would leave its cached bytecode cut short
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
    )
    assert (done.returncode, "Traceback" in done.stderr) == (operation != "vacuum", False), done.stderr
    assert contents(store) == old


@pytest.mark.parametrize("options", [["--codec", "flac"], ["--sample-rate", "16000"]], ids=" ".join)
def test_a_disk_that_fills_while_audio_is_encoded_gets_our_message(tmp_path, options):
    write_audio(tmp_path / "a.wav", 60)
    program = "import sys; sys.dont_write_bytecode = True; from audiolake.cli import main; main()"
    done = subprocess.run(
        [sys.executable, "-c", program, "ingest", tmp_path / "a.wav", tmp_path / "store", *options],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000)),
    )
    assert (done.returncode, "Traceback" in done.stderr) == (1, False), done.stderr
    (message,) = done.stderr.splitlines()
    assert "File too large" in message and tempfile.gettempdir() in message


def test_an_interrupted_ingest_keeps_its_shards_and_a_finished_one_changes_nothing(tmp_path):
    for i in range(12):
        write_audio(tmp_path / f"in/{i}.wav", seed=i)
    code = f"al.ingest({str(tmp_path / 'in')!r}, store, shard_size='20KB', jobs=1)"
    stop = "import os, sys, audiolake as al; store = sys.argv[1]; sys.addaudithook(lambda event, given: "
    stop += "event == 'open' and str(given[0]).endswith('/8.wav') and os.kill(os.getpid(), 9))"
    store = tmp_path / "store"
    assert subprocess.run([sys.executable, "-c", f"{stop}; {code}", store]).returncode == -9
    finished = set(store.glob("shards/*.tar"))
    exec(code, {"al": al, "store": store})
    assert len(finished & set(store.glob("shards/*.tar"))) >= max(len(finished) - 1, 3)
    files = sorted(store.rglob("*.*"))
    exec(code, {"al": al, "store": store})
    assert sorted(store.rglob("*.*")) == files
    assert al.open(store).verify(jobs=1) == (12, [])


WRITER = """
import sys, audiolake as al
store, audio, me = sys.argv[1:]
for step in range(2):
    row = {"audio": audio, "language": "en", "text": "", "n": int(me)}
    rows = [row | {"id": id} for id in (f"{me}-{step}", "contested")]
    print(al.ingest(rows, store, on_duplicate="skip", jobs=1).version, "append", f"{me}-{step}")
    print(al.open(store).update(text=f"text || '{me}'").version, "update", me)
    if step:
        print(al.open(store).delete(f"id = '{me}-0'").version, "delete", f"{me}-0")
"""


def test_eight_writers_equal_a_serial_order(small, tmp_path):
    model = dict(small.sql("select id, text from manifest").rows())
    command = [sys.executable, "-c", WRITER, small.path, tmp_path / "in/0.wav"]
    writers = [subprocess.Popen([*command, str(me)], stdout=subprocess.PIPE, text=True) for me in range(8)]
    done = [line.split() for writer in writers for line in writer.communicate()[0].splitlines()]
    assert [writer.returncode for writer in writers] == [0] * 8
    assert sorted(int(version) for version, _, _ in done) == list(range(2, 42))
    for _, operation, value in sorted(done, key=lambda line: int(line[0])):
        if operation == "append":
            model = {value: "", "contested": ""} | model
        elif operation == "update":
            model = {id: text + value for id, text in model.items()}
        else:
            del model[value]
    assert [row[:2] for row in contents(small.path)] == sorted(model.items())
    assert not Path(small.path, "leases").exists()
