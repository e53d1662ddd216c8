"""The package and its command, as a new user meets them."""

import csv
import io
import json
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import time

import polars as pl
import pytest
from support import COMMAND, PROJECT, cli, python, store_without_audio, write_audio

import audiolake as al

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("source", ["wheel", "git", "no compiler"])
def test_installed_outside_the_checkout(source, tmp_path, monkeypatch):
    def run(*command, **options):
        done = subprocess.run(command, capture_output=True, text=True, **{"cwd": tmp_path} | options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    ignored = shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__", "*.so", "audiolake-demo")
    clone = shutil.copytree(PROJECT, tmp_path / "clone", ignore=ignored)
    target = f"git+{clone.as_uri()}"
    if source == "git":
        for step in ("init", "add .", "-c user.name=test -c user.email=test@example.invalid commit -m all"):
            run("git", *step.split(), cwd=clone)
    elif source == "wheel":  # which is built from an sdist
        run(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, clone)
        target = next(tmp_path.glob("*.whl"))
    else:
        monkeypatch.setenv("CC", str(tmp_path / "no-such-compiler"))
        target = clone
    run(sys.executable, "-m", "venv", "--without-pip", "env")
    (site,) = tmp_path.glob("env/lib/*/site-packages")
    (site / "dependencies.pth").write_text(
        sysconfig.get_path("purelib")
    )  # the editable install is not followed
    run(
        tmp_path / "env/bin/python",
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-build-isolation",
        "--ignore-installed",
        target,
    )
    shutil.rmtree(clone)
    assert str(site) in run(
        tmp_path / "env/bin/python", "-c", "import audiolake.loaders.loader as m; print(m.__file__)"
    )
    command = tmp_path / "env/bin/audiolake"
    assert ("native core is not built" in run(command, "--version")) == (source == "no compiler")
    if source != "git":
        assert "batch" in run(command, "demo").lower()
    if source == "wheel":
        run(command, "report", "audiolake-demo/corpus")
    assert (site / "audiolake/py.typed").exists()


def test_a_short_command_imports_only_what_it_needs(tmp_path):
    def imported(code, *arguments):
        report = "import atexit, sys; atexit.register(lambda: print(*sys.modules)); "
        return set(python(report + code, *arguments).splitlines()[-1].split())

    store = store_without_audio(tmp_path, [{"id": "a", "duration": 1}]).path
    command = "from audiolake.cli import main; main()"
    assert not imported("import audiolake") & {"numpy", "pyarrow"}
    assert "torch" not in imported(command, "--help")
    for arguments in (["info", store], ["sql", store, "select count(*) from manifest"]):
        modules = imported(command, *arguments)
        assert "deltalake" in modules
        assert not modules & {"torch", "pandas", "polars", "audiolake.audio.decode", "audiolake.formats"}
        assert not modules & {
            "typer",
            "pyarrow.compute",
            "duckdb" if "info" in arguments else "pyarrow.parquet",
        }


def test_a_question_without_options_is_answered_as_with_them(tmp_path):
    store = store_without_audio(tmp_path, [{"id": "a", "duration": 1}]).path
    questions = [("info", store), ("info", tmp_path / "missing"), ("info", "")]
    questions += [("sql", store, text) for text in ("from manifest", "from nothing", "select $name", "")]
    for arguments in questions:
        assert cli(*arguments) == cli(*arguments, "--"), arguments


@pytest.mark.parametrize("options", ["", "--format table", "--format csv"])
def test_output_that_is_closed_ends_a_command_quietly(tmp_path, options):
    store = store_without_audio(tmp_path, [{"id": "a", "duration": 1}]).path
    command = f'"$0" -m audiolake sql "$1" "select repeat(id, 9999) from manifest, range(99)" {options}'
    script = f"{command} | head -c 1; echo ${{PIPESTATUS[0]}}; {command} >&-; echo $?"
    done = subprocess.run(["bash", "-c", script, sys.executable, store], capture_output=True, text=True)
    assert (done.stdout[1:], done.stderr) == ("141\n0\n", "")


def test_sql_output_keeps_text_and_a_mistake_lists_the_columns(tmp_path):
    texts = ['a,"b"\nc', "=1+1", "é\x1b[2J"]
    store = store_without_audio(tmp_path, ({"id": text, "duration": 1} for text in texts)).path
    query = "select id from manifest"
    assert [row[0] for row in csv.reader(io.StringIO(cli("sql", store, query, "--format", "csv").out))][
        1:
    ] == texts
    assert [
        json.loads(line)["id"] for line in cli("sql", store, query, "--format", "jsonl").out.splitlines()
    ] == texts
    assert "\x1b" not in cli("sql", store, query).out
    result = cli("sql", store, "select nope from manifest")
    assert (result.status, "nope" in result.err, "duration (float64)" in result.err) == (2, True, True)
    assert (
        json.loads(cli("info", store, "--json").out).items()
        >= {"rows": 3, "seconds": 3, "version": 1}.items()
    )


def test_filters_agree_with_polars_and_skip_partitions(tmp_path):
    rows = [{"id": f"u{i}", "duration": 1 + i % 7, "part": "abc"[i % 3]} for i in range(60)]
    data = store_without_audio(tmp_path, rows, partition_by="part")
    os.remove(data.filter("part = 'c'").files()[0])
    wanted = pl.DataFrame(rows).filter(pl.col("part") == "a", pl.col("duration") > 3)["id"].to_list()
    for filtered in (
        data.filter("part = 'a'").filter(pl.col("duration") > 3),
        data.filter(pl.col("part") == "a").filter("duration > 3"),
    ):
        assert (
            filtered.to_polars().collect()["id"].to_list()
            == filtered.sql("from manifest")["id"].to_list()
            == wanted
        )


@pytest.mark.parametrize("cache", [{"AUDIOLAKE_CACHE_SIZE": "1KB"}, {"AUDIOLAKE_CACHE": "/dev/null/cache"}])
def test_a_useless_cache_costs_only_speed(librispeech, tmp_path, cache):
    code = "import sys, audiolake as al; rows = al.open(sys.argv[1]).filter('true'); "
    code += "print(sum(len(b['id']) for b in al.Loader(rows, 99, columns=['text'])))"
    assert (
        python(code, librispeech.path, env=os.environ | {"AUDIOLAKE_CACHE": str(tmp_path)} | cache) == "100\n"
    )


def test_a_folder_that_is_no_store_is_left_alone(tmp_path):
    write_audio(tmp_path / "in/a.wav")
    write_audio(tmp_path / "mine/b.wav")
    for command in (["ingest", tmp_path / "in"], ["vacuum", "--keep", "0"]):
        assert cli(*command, tmp_path / "mine").status == 1
    assert os.listdir(tmp_path / "mine") == ["b.wav"]


def test_a_closed_pipe_ends_quietly(librispeech):
    command = [*COMMAND, "sql", librispeech.path, "from range(1000000)", "--format", "csv"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert process.stderr.read() == b""


@pytest.mark.parametrize("ending", ["ctrl-c", "dead worker"])
def test_an_ingest_that_is_stopped_commits_nothing(tmp_path, ending):
    for name in "ab":
        (tmp_path / name).mkdir()
        action = f"touch {tmp_path}/started; sleep 20" if ending == "ctrl-c" else "kill -9 $PPID"
        (tmp_path / name / "wav.scp").write_text(f"{name} {action} |\n")
    command = [
        *COMMAND,
        "ingest",
        tmp_path / "a",
        tmp_path / "b",
        tmp_path / "store",
        "--allow-commands",
        "--jobs",
        "2",
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as process:
        while ending == "ctrl-c" and process.poll() is None:
            if (tmp_path / "started").exists():
                os.killpg(process.pid, signal.SIGINT)
                break
            time.sleep(0.05)
        said = process.communicate()[1]
    assert (process.returncode, "Traceback" in said) == (130 if ending == "ctrl-c" else 1, False), said
    with pytest.raises(al.DataError):
        al.open(tmp_path / "store")
