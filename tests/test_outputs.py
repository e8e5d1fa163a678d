"""No output replaces an input, and a command that is refused writes nothing."""

import os
import shlex
import shutil
from pathlib import Path

import pytest

import dsv41sim
from dsv41sim import InputError, Scenario

REQUEST = '{"timestamp": %d, "input_length": 1024, "output_length": 50, "hash_ids": [0, %d]}\n'
LOG = (
    "INFO 10-20 10:00:00 [utils.py:233] non-default args: {'model': 'deepseek-ai/DeepSeek-V4.1-Flash', "
    "'tensor_parallel_size': 4, 'max_num_seqs': 8, 'max_model_len': 1000000}\n"
)
FILES = {
    "t.csv": "timestamp_s,input_tokens,output_tokens\n0,1000,10\n1,1000,10\n2,1000,10\n",
    "traces/a.jsonl": REQUEST % (0, 1) + REQUEST % (900, 2),
    "traces/b.jsonl": REQUEST % (1800, 3),
    "own.yaml": "gpu: gpu.yaml\ntp: 8\nmodel: model.yaml\nworkload: workload.yaml\n",
    "tuned.yaml": "tp: 4\ncalibration: calibration.yaml\n",
    "cases.csv": "gpu,tp,calibration\ngpu.yaml,8,\nb200,4,calibration.yaml\n",
    "serve.sh": "vllm serve deepseek-ai/DeepSeek-V4.1-Flash --tensor-parallel-size 4\n",
    "start.log": LOG,
    "counts.csv": "layer,expert,count\n" + "".join(f"0,{i},{1 + i % 50}\n" for i in range(384)),
    "old.html": "old",
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    shutil.copytree(Path(__file__).parent / "data/released", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    Path("traces").mkdir()
    for name, text in FILES.items():
        Path(name).write_text(text)


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture
def refused(cli):
    def run(line):
        before, ran = contents(), cli(*shlex.split(line))
        assert (ran.exit_code, ran.stdout, contents() == before) == (2, "", True), ran.output
        return ran.stderr

    return run


@pytest.mark.parametrize(
    "line",
    [
        "simulate t.csv --tp 4 --per-request t.csv",
        "simulate t.csv --tp 4 --html traces/../t.csv",
        "simulate traces --tp 4 --per-request traces/b.jsonl",
        "simulate --deployment plan.json --html plan.json",
        "simulate --pool tuned.yaml --per-request calibration.yaml",
        "plan --gpu b200 --trace t.csv --html t.csv",
        "check claims.yaml --format json --output claims.yaml",
        "fit --scenario scenario.yaml --save scenario.yaml",
        "fit --scenario own.yaml --save gpu.yaml",
        "fit --scenario own.yaml --save model.yaml",
        "fit --scenario own.yaml --save workload.yaml",
        "fit --scenario tuned.yaml --save calibration.yaml",
        "fit --cases cases.csv --save cases.csv",
        "fit --cases cases.csv --save calibration.yaml",
        "fit --tp 8 --vary gpu=b200,gpu.yaml --save gpu.yaml",
        "fit --command serve.sh --save serve.sh",
        "estimate --gpu b200 --log start.log --save start.log",
        "calibrate runs.csv --gpu b200 --engine vllm --tp 4 --output runs.csv",
        "calibrate runs.csv --scenario own.yaml --engine vllm --output workload.yaml",
        "experts counts.csv --save-placement counts.csv",
    ],
)
def test_an_input_is_never_replaced(refused, line):
    assert "would be lost" in refused(line)


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_nor_through_a_link(refused, link):
    link("t.csv", "link.png")
    assert "the input" in refused("simulate t.csv --tp 4 --plot link.png")
    assert "the input" in refused("simulate link.png --tp 4 --per-request t.csv")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("simulate --html absent/a.html", "No such file"),
        ("simulate --html new/", "not a file name"),
        ("simulate --html ''", "not a file name"),
        ("simulate --per-request traces", "not a plain file"),
        ("simulate --plot x.jpg", ".png, .svg or .pdf"),
        ("simulate --html a.png --plot ./a.png", "two outputs"),
        ("plan --save old.html --html old.html", "two outputs"),
        ("calibrate runs.csv -o a.yaml --save a.yaml", "two outputs"),
        ("measure --out a.png --plot a.png", "two outputs"),
    ],
)
def test_output_paths_are_checked_before_the_work(refused, monkeypatch, line, cause):
    monkeypatch.setitem(vars(dsv41sim), line.split()[0], lambda *_, **__: pytest.fail("the work began"))
    assert cause in refused(line)


@pytest.mark.skipif(os.geteuid() == 0, reason="root may write anywhere")
def test_what_is_read_only_stays(refused):
    Path("old.html").chmod(0o444)
    Path("traces").chmod(0o555)
    assert "read-only" in refused("simulate --html old.html")
    assert "Permission denied" in refused("simulate --html traces/a.html")


@pytest.mark.parametrize("saved", ["scenario.yaml", "old.html", "new.yaml"])
def test_a_refused_scenario_is_not_saved(refused, saved):
    refused(f"fit --scenario scenario.yaml --tp 3 --save {saved}")


def test_an_output_that_fails_late_takes_the_others_with_it(refused, monkeypatch):
    def fail(*_):
        raise InputError("No space left")

    monkeypatch.setattr("dsv41sim.report.result.page", fail)
    assert "No space" in refused("simulate t.csv --tp 4 --save s.yaml --per-request r.csv --html old.html")


def test_outputs_replace_old_outputs_even_where_the_answer_is_no(cli):
    before = set(contents())
    assert cli("fit", "--gpu", "h100", "--tp", 1, "--save", "old.html").exit_code == 1
    assert (Scenario.load("old.html").gpu, set(contents())) == ("h100", before)


@pytest.mark.parametrize("command", ["fit", "estimate", "speculate", "session", "simulate --requests 5"])
def test_the_settings_of_a_log_are_saved(cli, command):
    ran = cli(*command.split(), "--gpu", "b200", "--log", "start.log", "--save", "s.yaml")
    assert ran.exit_code == 0, ran.output
    saved = Scenario.load("s.yaml")
    assert (saved.engine, saved.tp, saved.max_requests, saved.max_context) == ("vllm", 4, 8, 1000000)


def test_a_pipe_serves_both_the_answer_and_the_saved_scenario(cli):
    reader, writer = os.pipe()
    os.write(writer, b"tp: 4\n")
    os.close(writer)
    ran = cli("fit", "--scenario", f"/dev/fd/{reader}", "--save", "s.yaml")
    os.close(reader)
    assert ("TP4" in ran.stdout, Scenario.load("s.yaml").tp) == (True, 4)


def test_python_writers_keep_inputs_too():
    os.link("t.csv", "link.png")
    before, result = contents(), dsv41sim.simulate("t.csv", tp=4)
    for write in (result.save_requests, result.to_html, result.plot, Scenario().save):
        with pytest.raises(InputError, match="would be lost"):
            write("link.png")
    with pytest.raises(InputError, match="would be lost"):
        dsv41sim.calibrate("runs.csv", gpu="gpu.yaml", engine="vllm", tp=8, output="gpu.yaml")
    assert contents() == before


def test_a_program_may_load_edit_and_save_a_scenario():
    Scenario.load("scenario.yaml").model_copy(update={"tp": 8}).save("scenario.yaml")
    assert Scenario.load("scenario.yaml").tp == 8


@pytest.mark.parametrize("field", ["gpu", "model", "workload"])
def test_a_scenario_is_saved_over_no_other_kind_of_input(field):
    before, scenario = contents(), Scenario(**{"gpu": "h200", "tp": 8, field: f"{field}.yaml"})
    dsv41sim.estimate(scenario)
    with pytest.raises(InputError, match="would be lost"):
        scenario.save(f"{field}.yaml")
    assert contents() == before


@pytest.mark.parametrize("pools", ["--deployment deepseek", "--pool scenario.yaml"])
def test_pools_are_not_saved_as_a_scenario_without_them(refused, pools):
    assert "cannot hold" in refused(f"simulate {pools} --save s.yaml")
