"""The command line's help, tables, parameters and SQL prompt, in a pipe and in a real terminal."""

import fcntl
import io
import json
import os
import pty
import select
import struct
import subprocess
import sys
import termios
import time

import psutil
import pytest
import typer
from rich.cells import cell_len
from support import COMMAND, cli, write_audio

import audiolake as al
from audiolake.cli import app, tables

CTRL_C, CTRL_D, UP = "\x03", "\x04", "\x1b[A"


class Terminal:
    """The command, run on a pseudo-terminal of 80 columns."""

    def __init__(self, *arguments, cache):
        self.keyboard, screen = pty.openpty()
        fcntl.ioctl(screen, termios.TIOCSWINSZ, struct.pack("HHHH", 24, 80, 0, 0))
        environment = os.environ | {"TERM": "dumb", "AUDIOLAKE_CACHE": str(cache), "COLUMNS": "", "LINES": ""}
        self.process = subprocess.Popen(
            [*COMMAND, *arguments],
            stdin=screen,
            stdout=screen,
            stderr=screen,
            env=environment,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),  # so that Ctrl-C is a signal
        )
        os.close(screen)

    def type(self, keys, until="sql> "):
        """Press keys, and return what is printed up to the next prompt."""
        os.write(self.keyboard, keys.encode())
        printed = b""
        while not printed.endswith(until.encode()):
            assert select.select([self.keyboard], [], [], 120)[0], printed
            printed += os.read(self.keyboard, 65536)
        return printed.decode().replace("\r\n", "\n")

    def wait_for_keys(self):
        """Wait until the command sleeps. Python misses a Ctrl-C that comes just as it prints a prompt."""
        while psutil.Process(self.process.pid).status() in (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP):
            time.sleep(0.01)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self.keyboard)


@pytest.fixture
def script(monkeypatch):
    def run(text, *arguments):
        data = text if isinstance(text, bytes) else text.encode()
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
        return cli("sql", *arguments)

    return run


def test_help_lists_every_command_under_a_task_with_whole_sentences(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    text = cli("--help").out
    assert max(map(len, text.splitlines())) <= 80
    assert text.index("Curate it:") < text.index("  dedupe ") < text.index("Train on it:")
    for name, command in typer.main.get_command(app).commands.items():
        sentence = " ".join(command.help.partition("\n\n")[0].split())
        assert sentence.endswith(".")
        assert f" {name} {sentence} " in " ".join(text.split())
        assert [parameter.name for parameter in command.params if not parameter.help] == []


def test_version():
    assert cli("--version") == (0, f"audiolake {al.__version__}\n", "")


def test_a_piped_table_has_every_row_column_and_character(thirty, monkeypatch):
    monkeypatch.setattr(tables, "PAGE_ROWS", 7)
    monkeypatch.setenv("COLUMNS", "20")
    query = "select id, '[bold]:smile:' || repeat('語', id[2:]::int * 3) as long, audio from manifest"
    header, _, *lines = cli("sql", thirty.path, query).out.splitlines()
    assert header.split() == ["id", "long", "audio"]
    assert len(lines) == 30
    for number, line in enumerate(lines):
        id, long, audio = line.split()
        assert (id, long) == (f"u{number:02d}", "[bold]:smile:" + "語" * number * 3)
        assert json.loads(audio)["path"] == "/absent.wav"


def test_a_table_aligns_wide_letters_and_numbers(thirty):
    query = "select * from (values ('語', 1, null), ('a' || chr(9), 100, 'x')) t(text, n, \"[b]\")"
    lines = cli("sql", thirty.path, query).out.splitlines()
    assert [lines[0], *lines[2:]] == ["text    n  [b]", "語      1  NULL", "a\\t   100  x"]


@pytest.mark.slow
def test_tables_and_parameters_go_with_where(thirty, tmp_path):
    (tmp_path / "bad.csv").write_text("id\nu01\nu02\nu22\n")
    inputs = ["--table", f"bad={tmp_path / 'bad.csv'}", "--parameter", "text=it's 2?"]
    where = "id in (select id from bad) and text != $text"
    assert json.loads(cli("info", thirty.path, "--json", "--where", where, *inputs).out)["rows"] == 2
    query = f"select id from manifest where {where} order by 1"
    assert cli("sql", thirty.path, query, *inputs, "--format", "csv").out == "id\nu01\nu22\n"
    assert cli("update", thirty.path, "note=$text", "--where", where, *inputs).status == 0
    assert al.open(thirty.path).filter("note = 'it''s 2?'")["id"].to_list() == ["u01", "u22"]
    assert cli("measure", thirty.path, *inputs).status == 2
    assert cli("delete", thirty.path, *inputs).status == 2
    assert "Deleted 2 rows" in cli("delete", thirty.path, "--where", where, *inputs).out
    for name, command in typer.main.get_command(app).commands.items():
        options = {parameter.name for parameter in command.params}
        assert "where" not in options or {"table", "parameter"} <= options, name


def test_piped_sql_is_a_script(thirty, script):
    text = """\ufeff-- é; a comment\r
        create macro twice(x) as 2 * x;;
        select twice(count(*)) as n
        from manifest where part = $part; /* ; */ select 'a;b' as t -- no semicolon"""
    result = script(text, thirty.path, "--format", "csv", "--parameter", "part=b")
    assert result == (0, "n\n20\nt\na;b\n", "")
    assert "--parameter part had no effect" in script("select 1;", thirty.path, "--param", "part=b").err


@pytest.mark.parametrize("mistake", ["select nope from manifest;", "selec 1;", "select 'open;", "select $x;"])
def test_a_script_stops_at_its_first_mistake(thirty, script, mistake):
    result = script(f"select 1 as a; {mistake} select 2 as b;", thirty.path, "--format", "csv")
    assert (result.status, result.out, result.err[:6]) == (2, "a\n1\n", "Error:")


def test_a_script_must_be_there_and_be_text(thirty, script):
    assert script("", thirty.path).status == 2
    assert "UTF-8" in script("select 'é'".encode("cp1252"), thirty.path).err


def test_a_script_prints_the_rows_of_every_kind_of_question(thirty, script):
    pivot = "pivot (select 'a' as letter) on letter"
    statements = [
        pivot,
        f"from ({pivot})",
        f"create table t as {pivot}",
        "insert into t values (2)",
        "insert into t values (3) returning a",
        "select sum(a) + $n::int from t",
    ]
    printed = script(";".join(statements), thirty.path, "--format", "csv", "--param", "n=10").out
    assert printed.replace('"', "").splitlines()[:6] == ["a", "1", "a", "1", "a", "3"]
    assert printed.splitlines()[7:] == ["16"]
    assert "getvariable" not in printed
    assert "duration" in script("pragma table_info('manifest')", thirty.path).out
    assert cli("sql", thirty.path, pivot, "--format", "jsonl").out.replace(" ", "") == '{"a":1}\n'


@pytest.mark.slow
def test_the_prompt_in_a_terminal(tmp_path):
    write_audio(tmp_path / "in/a.wav", seconds=1.5, channels=2)
    ds = al.ingest(tmp_path / "in", tmp_path / "store", jobs=1)
    ds.update(text="repeat('語 ', 99)", more="repeat('x', 99)", clips="[{'clip': audio}]", last=123456789012)

    with Terminal("sql", ds.path, cache=tmp_path / "cache") as terminal:
        terminal.type("")
        terminal.type("select 40 + -- ;\n", until="...> ")
        assert "\n42\n" in terminal.type("2 as n;\n")
        assert "nope" in terminal.type("select nope;\n").partition("Error:")[2]

        _, *table, note, _ = terminal.type("from manifest;\n").split("\n")
        assert max(map(cell_len, table)) <= 80
        assert "wav 8kHz 2ch 1.5s" in table[2]
        hidden = note.removeprefix("No room for: ").partition(".")[0].split(", ")
        assert sorted(table[0].split() + hidden) == sorted(ds.columns)
        assert '[{"clip": "wav 8kHz 2ch 1.5s"}]' in terminal.type("select clips from manifest;\n")

        terminal.type("select 'dropped',\n", until="...> ")
        terminal.wait_for_keys()
        terminal.type(CTRL_C)
        terminal.type("select 7 * 11 as n; select sum(random()) from range(1e15::bigint);\n", until="77\r\n")
        terminal.type(CTRL_C)
        join = "select sum(a.i * b.i) from range(100000) a(i), range(100000000) b(i) where a.i + b.i > 5"
        terminal.type(f"select 8 * 11 as n; {join};\n", until="88\r\n")
        terminal.type(CTRL_C)
        assert "\n15\n" in terminal.type("select 3 * 5 as n;\n")
        os.write(terminal.keyboard, CTRL_D.encode())
        assert terminal.process.wait() == 0

    pytest.importorskip("readline")
    with Terminal("sql", ds.path, cache=tmp_path / "cache") as terminal:
        terminal.type("")
        assert "\n15\n" in terminal.type(f"{UP}\n")
