import json

import pytest

from dsv41sim import InputError, calibrate, estimate, plan, simulate
from dsv41sim.spec.calibration import Calibration

SERVER = {"gpu": "h200", "engine": "vllm", "tp": 4}
TRAFFIC = {"input_tokens": 3000, "output_tokens": 400}
METRICS = ("ttft_ms", "tpot_ms", "output_tok_s")


@pytest.fixture
def site(tmp_path):
    """A site that is slower than the published ones, and a file of three runs on it."""
    truth, runs = tmp_path / "truth.yaml", tmp_path / "runs.csv"
    Calibration(gpu="h200", engine="vllm", factors={"launch": 1.5, "compute": 0.7, "request_ms": 3}).save(
        truth
    )
    lines = [",".join(["concurrency", *TRAFFIC, *METRICS])]
    for users in (1, 16, 128):
        run = estimate(calibration=truth, concurrency=users, **SERVER, **TRAFFIC)
        lines.append(
            ",".join(map(str, [users, *TRAFFIC.values(), *(getattr(run, name) for name in METRICS)]))
        )
    runs.write_text("\n".join(lines))
    return truth, runs


def test_three_runs_correct_the_other_loads(site, tmp_path):
    truth, runs = site
    result = calibrate(runs, output=tmp_path / "mine.yaml", **SERVER)
    assert result.error_after < result.error_left_out < result.error_before / 2
    for users in (4, 48):
        real, before, after = (
            estimate(calibration=file, concurrency=users, **SERVER, **TRAFFIC)
            for file in (truth, None, result.output)
        )
        for name in METRICS:
            assert (
                abs(getattr(after, name) - getattr(real, name))
                < abs(getattr(before, name) - getattr(real, name)) / 4
            )


def test_other_commands_take_the_file(site):
    truth, _ = site
    fields = {"concurrency": 8, "draft_tokens": 0, **SERVER, **TRAFFIC}
    assert plan(calibration=truth, **fields).options[0].tpot_ms > 1.1 * plan(**fields).options[0].tpot_ms
    slow, stock = (simulate(requests=32, calibration=file, **fields).to_dict() for file in (truth, None))
    assert slow["tpot_ms"]["p50"] > 1.1 * stock["tpot_ms"]["p50"]


def test_a_file_for_another_gpu_is_not_applied(site):
    other = estimate(gpu="b200", tp=4, calibration=site[0])
    assert other.tpot_ms == estimate(gpu="b200", tp=4).tpot_ms
    assert any("not applied" in note for note in other.notes)


def test_it_asks_by_name_for_what_is_missing(site, cli, tmp_path):
    result = cli("calibrate", site[1], "--engine", "vllm", "-o", tmp_path / "out.yaml")
    assert result.exit_code == 2 and "--gpu X --n-gpus X" in result.stderr
    assert not (tmp_path / "out.yaml").exists()


def test_it_overwrites_nothing_unasked(site, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    arguments = ("calibrate", site[1], "--gpu", "h200", "--engine", "vllm", "--n-gpus", 4)
    assert json.loads(cli(*arguments, "--json").stdout)["output"] == "calibration.yaml"
    assert cli(*arguments).exit_code == cli(*arguments, "-o", site[1]).exit_code == 2


def test_format_version_1_opens_and_later_ones_are_refused(tmp_path):
    file = tmp_path / "c.yaml"
    file.write_text("version: 1\ngpu: b200\nengine: vllm\nfactors: {launch: 2}\nruns: 3\n")
    assert estimate(tp=4, calibration=file).step_ms > estimate(tp=4).step_ms
    for text, message in (
        ("version: 2", "Upgrade"),
        ("gpu: b200\nengine: vllm\nfactors: {lanch: 2}", "'launch'"),
    ):
        file.write_text(text)
        with pytest.raises(InputError, match=message):
            estimate(calibration=file)
