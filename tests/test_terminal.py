"""The command line as a terminal sees it: options, widths, encodings, signals and progress."""

import json
import os
import pty
import re
import shlex
import signal
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
import typer
from hypothesis import given
from hypothesis import strategies as st

from dsv41sim.commands.app import app
from dsv41sim.report.view import Code, Table, as_text
from dsv41sim.report.wrap import text_width

ROOT = Path(__file__).resolve().parents[1]
RELEASED = ROOT / "tests/data/released"
GROUP = typer.main.get_command(app)
COMMANDS = GROUP.list_commands(None)


def started(*args, **options):
    return subprocess.Popen([sys.executable, *args], cwd=ROOT, **{"stderr": subprocess.PIPE} | options)


def widest(text):
    return max(map(text_width, text.split("\n")))


def test_version(cli):
    assert cli("--version").stdout == f"dsv41sim {version('dsv41sim')}\n"


@pytest.mark.parametrize("name", COMMANDS)
def test_no_option_takes_two_values_in_silence(cli, name):
    options = GROUP.get_command(None, name).params
    for option in (o for o in options if o.param_type_name == "option" and not o.multiple):
        first, last = option.opts[0], option.opts[-1]
        if option.secondary_opts or not option.is_flag:
            ran = cli(
                name, *([first, *option.secondary_opts] if option.is_flag else [first, "1", f"{last}=2"])
            )
            assert (ran.exit_code, ran.stderr.split()[1], "given" in ran.stderr) == (2, first, True)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("plan --workload chat --workload long-document", "--workload is given more than once"),
        ("fit --gpu h200 --gpu b200", "--vary gpu=A,B"),
        ("fit --set n_routed_experts=256 --set n_routed_experts=128", "twice"),
        ("model --set n_routed_experts=256 --set N-Routed-Experts=128", "twice"),
        ("fit --tp 8 --vary tp=2,4", "both set and varied"),
        ("model v4-flash --model deepseek-v4.1-flash", "Two models"),
        ("check --json --format junit", "both say what to print"),
    ],
)
def test_two_values_are_refused(cli, line, cause):
    ran = cli(*line.split())
    assert (ran.exit_code, cause in ran.stderr) == (2, True), ran.output


def test_one_value_twice_loses_nothing(cli):
    assert (
        cli("fit", "--tp", 4, "--tp", 4, "--json", "--json").stdout == cli("fit", "--tp=4", "--json").stdout
    )


@pytest.mark.parametrize(
    "line",
    [
        "--help",
        *(f"{name} --help" for name in COMMANDS),
        "accuracy --rows",
        "cache --workload coding-agent --requests 50",
        f"calibrate {RELEASED}/runs.csv --gpu b200 --engine vllm --tp 4 --draft-tokens 5",
        "check --all",
        "compare",
        "estimate --tp 4",
        "estimate --tp 4 --vary gpu=h100,b200 --vary engine=vllm,sglang",
        "experts --ep 16",
        "explain",
        "explain decode_flops",
        "fit --gpu h100 --engine sglang --tp 8 --dp 2 --draft-tokens 3",
        "fit --gpu gb300 --engine deepinfer --dp 4",
        "fit --vary tp=1,3,4",
        "fit --gpu unheard-of",
        "fit --max",
        "model",
        "plan --gpu b200 --workload chat --max-gpus 8",
        "session",
        "simulate --deployment deepseek --requests 20",
        "speculate",
        "training",
    ],
    ids=lambda line: line.replace(str(RELEASED), ""),
)
def test_text_fits_80_columns_with_every_figure(cli, monkeypatch, tmp_path, line):
    def printed(columns):
        monkeypatch.setenv("COLUMNS", str(columns))
        (tmp_path / str(columns)).mkdir()
        monkeypatch.chdir(tmp_path / str(columns))
        return cli(*line.split()).output

    narrow, wide = printed(80), printed(1000)
    assert 40 < widest(narrow) <= 80
    figures = r"(?<!\S)\$?\d[\d,.]*[%x]?(?!\S)"
    assert set(re.findall(figures, wide)) <= set(narrow.split())
    assert narrow.count("...") == wide.count("...")


def test_a_wide_terminal_is_used(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "140")
    assert 110 < widest(cli("check").stdout) <= 140


def test_a_wide_table_continues_below_with_the_names_of_its_rows():
    table = Table(["Row", "Case", *["Output tokens/s"] * 9], [[1, "first", *range(10**6, 10**6 + 9)]])
    first, second = (part.split("\n") for part in as_text([table], 80).split("\n\n"))
    assert first[-1].split() == ["1", "first", *(f"1,000,00{i}" for i in range(5))]
    assert second[-1].split() == ["1", "first", *(f"1,000,00{i}" for i in range(5, 9))]


def test_rows_that_nothing_names_are_numbered_where_a_table_continues():
    parts = as_text([Table(["Figure"] * 9, [[10**9] * 9] * 2)], 80).split("\n\n")
    assert [part.split("\n")[-1].split()[0] for part in parts] == ["2", "2"]


CELLS = st.text("ab 1,模\n", max_size=120) | st.integers(0, 10**12)


@given(st.integers(1, 12).flatmap(lambda n: st.lists(st.lists(CELLS, min_size=n, max_size=n), max_size=4)))
def test_any_table_fits_and_loses_no_character(rows):
    text = as_text([Table(["Header"] * len(rows[0]) if rows else ["Header"], rows)], 80)
    assert widest(text) <= 80
    for character in "ab模":
        assert text.replace("Header", "").count(character) >= str(rows).count(character)


def shell_words(text):
    script = f"printf '%s\\0' \\\n{re.sub(r'(?m)^#.*', '', text).strip()}"
    return subprocess.run(["sh", "-c", script], capture_output=True, check=True, env={"RANK": "1 2"}).stdout


@given(st.lists(st.text("ab-=,/ '\"\\#{模", max_size=150), min_size=1, max_size=8))
def test_a_shell_reads_a_folded_command_to_the_same_words(words):
    line = f'A={shlex.quote(words[0])} serve --rank "$RANK" {shlex.join(words)}  # {"on each node " * 9}'
    folded = as_text([Code(line)], 80)
    assert widest(folded) <= 80
    assert shell_words(folded) == shell_words(line)


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_the_printed_command_reads_back(cli, monkeypatch, engine):
    monkeypatch.setenv("COLUMNS", "80")
    changes = [
        f"--set={key}=256" for key in ("n_routed_experts", "index_topk", "sliding_window", "q_lora_rank")
    ]
    options = ["--engine", engine, "--tp", 4, "--draft-tokens", 3, *changes, "--no-bounded-replay"]
    found = json.loads(cli("fit", *options, "--json").stdout)
    (folded,) = (part for part in cli("fit", *options).stdout.split("\n\n") if "\\\n" in part)
    assert "\n" not in found["command"]
    assert json.loads(cli("fit", "--command", folded, "--json").stdout)["command"] == found["command"]


def test_a_folded_python_call_is_the_same_call():
    line = f"llm = dict({', '.join(f'key{i}={i * chr(32)!r}' for i in range(20))})"
    folded, whole = {}, {}
    exec(as_text([Code(line)], 80), folded)
    exec(line, whole)
    assert folded["llm"] == whole["llm"]


@pytest.mark.parametrize("encoding", ["cp1252", "ascii"])
def test_any_encoding_gets_an_answer(tmp_path, encoding):
    (tmp_path / "cases.csv").write_text("label,tp\n模型,4\n")
    environment = os.environ | {"PYTHONIOENCODING": encoding}
    process = started(
        "cli.py", "fit", "--cases", tmp_path / "cases.csv", stdout=subprocess.PIPE, env=environment
    )
    out, errors = process.communicate()
    assert (process.returncode, errors, b"-----" in out, b"TP4" in out) == (0, b"", True, True)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="no /dev/full")
@pytest.mark.parametrize("line", ["fit --save {}/s.yaml", "--help"])
def test_a_full_disk_is_one_message_and_nothing_is_written(tmp_path, line):
    with open("/dev/full", "w") as full:
        process = started("cli.py", *line.format(tmp_path).split(), stdout=full)
    (message,) = process.communicate()[1].decode().splitlines()
    assert (process.returncode, "No space left" in message, os.listdir(tmp_path)) == (2, True, [])


def test_a_closed_pipe_is_quiet():
    process = started("cli.py", "fit", "--tp", "4", stdout=subprocess.PIPE)
    process.stdout.close()
    assert (process.stderr.read(), process.wait()) == (b"", 0)


ENDLESS = """
import os, sys, time
import dsv41sim
from dsv41sim.commands.app import main
from dsv41sim.simulation.workers import in_parallel, workers

def endless():
    os.write(2, b"!")
    time.sleep(60)

def simulate(**_):
    with workers() as pool:
        list(in_parallel(pool, endless, [()] * 8))

if __name__ == "__main__":
    dsv41sim.simulate = simulate
    main()
"""


@pytest.mark.parametrize(
    ("send", "number", "status"),
    [
        (os.kill, signal.SIGTERM, 143),
        (os.kill, signal.SIGHUP, 129),
        (os.killpg, signal.SIGINT, 130),
        (os.kill, signal.SIGKILL, -9),
    ],
)
def test_a_signal_stops_every_worker(tmp_path, send, number, status):
    script, saved = tmp_path / "endless.py", tmp_path / "s.yaml"
    script.write_text(ENDLESS)
    process = started(script, "simulate", "--save", saved, start_new_session=True, bufsize=0)
    assert process.stderr.read(1) == b"!"
    send(process.pid, number)
    errors = process.communicate(timeout=30)[1]  # the pipe ends once no worker holds it
    assert (process.returncode, errors.strip(b"!"), saved.exists()) == (status, b"", False)
    assert number == signal.SIGKILL or not list(tmp_path.glob(".*.tmp"))


SLOW = """
import time
from dsv41sim import progress
progress.QUIET_S = progress.REDRAW_S = 0.01
for step in progress.tracked(range(2), "Replaying"):
    time.sleep(0.2)
"""


def test_progress_shows_on_a_terminal_and_is_erased():
    screen, terminal = pty.openpty()
    started("-c", SLOW, stderr=terminal).wait()
    shown = os.read(screen, 10**5)
    os.close(screen)
    os.close(terminal)
    assert (b"Replaying 50%" in shown, shown.endswith(b"\r\x1b[K")) == (True, True)
    assert started("-c", SLOW).communicate()[1] == b""


@pytest.mark.parametrize(
    "line",
    [
        "fit --set n_routed_experts=256 --set text_config.n_routed_experts=128",
        "model --set window_size=64 --set sliding_window=256",
        "fit --expert-dtype nvfp4 --set expert_dtype=fp8",
    ],
)
def test_a_key_is_not_set_twice_under_two_names(cli, line):
    ran = cli(*line.split())
    assert (ran.exit_code, "is given twice" in ran.stderr) == (2, True)


@pytest.mark.parametrize("name", ["/dev/stdout", "{}"])
def test_the_file_that_the_answer_goes_to_is_not_replaced(tmp_path, name):
    log = tmp_path / "log.txt"
    log.write_text("earlier answers\n")
    with log.open("a") as out:
        process = started("cli.py", "fit", "--save", name.format(log), stdout=out)
    assert b"go there" in process.communicate()[1]
    assert (process.returncode, log.read_text()) == (2, "earlier answers\n")
