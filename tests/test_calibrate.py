import json
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import pytest

from dsv41sim import InputError, calibrate, estimate, explain, plan, sensitivity, simulate, sweep
from dsv41sim.spec.calibration import Calibration

SERVER = {"gpu": "h200", "engine": "vllm", "tp": 4}
TRAFFIC = {"input_tokens": 3000, "output_tokens": 400}
METRICS = ("ttft_ms", "tpot_ms", "output_tok_s")


@pytest.fixture
def site(tmp_path):
    """A site that is slower than the published ones, and a file of three runs on it."""
    truth, runs = tmp_path / "truth.yaml", tmp_path / "runs.csv"
    Calibration(
        gpu="h200", engine="vllm", factors={"launch": 1.5, "compute_overhead": 2, "request_ms": 3}
    ).save(truth)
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


def test_a_sweep_says_which_rows_are_calibrated(site):
    table = sweep(calibration=site[0], gpu=["h200", "b200"], engine=["vllm", "sglang"], tp=4)
    assert list(table.calibrated) == [True, False, False, False]
    assert "calibrated" not in sweep(tp=[4])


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
        ("version: 3", "Upgrade"),
        ("gpu: b200\nengine: vllm\nfactors: {lanch: 2}", "'launch'"),
    ):
        file.write_text(text)
        with pytest.raises(InputError, match=message):
            estimate(calibration=file)


def test_the_file_stores_its_runs_and_can_be_fitted_again(site, tmp_path):
    first = calibrate(site[1], output=tmp_path / "mine.yaml", **SERVER)
    stored = Calibration.load(first.output)
    assert [run.scenario["concurrency"] for run in stored.measurements] == [1, 16, 128]
    assert calibrate(first.output).calibration.factors == pytest.approx(stored.factors, rel=1e-3)
    with pytest.raises(InputError, match="does not store its runs"):
        calibrate(site[0])


def test_intervals_narrow_near_the_runs_and_nowhere_else(site, tmp_path):
    file = calibrate(site[1], output=tmp_path / "mine.yaml", **SERVER).output

    def width(**fields):
        low, high = estimate(**SERVER | TRAFFIC | fields, concurrency=8).intervals["tpot_ms"]
        return high / low - 1

    assert width(calibration=file) < 0.8 * width()
    assert width(calibration=file, input_tokens=200_000) == pytest.approx(width(input_tokens=200_000))
    assert width(calibration=file, tp=1, dp=8) == pytest.approx(width(tp=1, dp=8))


@pytest.fixture
def new_and_old(site, tmp_path):
    """One calibration, and the same runs with factors that mean something else."""
    made = calibrate(site[1], output=tmp_path / "new.yaml", **SERVER)
    stale = made.calibration.model_copy(update={"fit_id": "earlier", "factors": {"launch": 9}})
    stale.save(old := tmp_path / "old.yaml")
    return made.output, old


def saved_plan_tpot_ms(**fields):
    saved = Path(fields["calibration"]).with_suffix(".json")
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        found = plan(**fields, pools="one", top=1, executor=pool)
    saved.write_text(json.dumps(found.to_dict()))
    return found.options[0].tpot_ms, simulate(deployment=saved).tpot_ms.p50


@pytest.mark.parametrize(
    "answer",
    [
        lambda **fields: estimate(**fields).intervals["tpot_ms"],
        lambda **fields: explain("decode_step_time", **fields).value,
        lambda **fields: sweep(**fields | {"tp": [4, 8]})["tpot_ms"].tolist(),
        saved_plan_tpot_ms,
    ],
)
def test_a_file_from_another_time_model_is_fitted_again(new_and_old, answer):
    new, old = (answer(calibration=file, concurrency=8, **SERVER, **TRAFFIC) for file in new_and_old)
    assert old == pytest.approx(new, rel=1e-3)


def test_a_file_that_cannot_be_fitted_again_says_so_and_narrows_nothing(new_and_old):
    file = new_and_old[1]
    file.write_text(file.read_text().replace("tp: 4", "tp: 1"))
    found = estimate(calibration=file, **SERVER, **TRAFFIC)
    assert found.evidence.level != "measured"
    assert any("Calibrate again" in note for note in found.notes)


@pytest.mark.parametrize("times", [39, 1 / 39, 6])
def test_a_run_that_is_far_off_is_refused(tmp_path, times):
    tpot_ms = estimate(**SERVER, **TRAFFIC, concurrency=1).tpot_ms
    (runs := tmp_path / "runs.csv").write_text(f"concurrency,tpot_ms\n1,{times * tpot_ms}")
    with pytest.raises(InputError, match="No calibration explains"):
        calibrate(runs, output=tmp_path / "out.yaml", **SERVER, **TRAFFIC)
    assert not (tmp_path / "out.yaml").exists()


def test_one_stray_run_among_good_ones_is_named(site):
    site[1].write_text(site[1].read_text() + "\n8,3000,400,9000,300,25")
    with pytest.raises(InputError, match="row 4 stays"):
        calibrate(site[1], **SERVER)


def test_a_run_given_twice_counts_once(site):
    once, twice = calibrate(site[1], **SERVER), calibrate(site[1], site[1], **SERVER)
    assert (twice.calibration, twice.error_left_out) == (once.calibration, once.error_left_out)


def test_names_match_in_any_case(tmp_path):
    (file := tmp_path / "c.yaml").write_text("gpu: B200\nengine: vLLM\nfactors: {launch: 2}\n")
    assert estimate(tp=4, calibration=file).step_ms > estimate(tp=4).step_ms


def test_version_1_efficiencies_become_overheads_and_stand_ins_are_dropped(tmp_path):
    file = tmp_path / "c.yaml"
    file.write_text("version: 1\ngpu: b200\nengine: vllm\nfactors: {memory: 0.5, live_prefill: 1.2}\n")
    assert Calibration.load(file).current_factors() == pytest.approx({"memory_overhead": 6})


def test_runs_that_a_replay_gives_need_no_correction(tmp_path):
    lines = [",".join(["request_rate", "requests", *TRAFFIC, *METRICS])]
    for rate in (2, 8, 30):
        run = simulate(request_rate=rate, requests=100, **SERVER, **TRAFFIC)
        cells = [rate, 100, *TRAFFIC.values(), run.ttft_ms.p50, run.tpot_ms.p50, run.output_tok_s]
        lines.append(",".join(map(str, cells)))
    (runs := tmp_path / "runs.csv").write_text("\n".join(lines))
    factors = calibrate(runs, **SERVER).calibration.factors
    assert factors == pytest.approx(dict.fromkeys(factors, 1), abs=0.03)


def test_what_if_studies_say_when_a_file_is_not_applied(site, caplog):
    explain("decode_step_time", gpu="b200", tp=4, calibration=site[0])
    assert "not applied" in caplog.text
    assert "not applied" in " ".join(str(sensitivity(gpu="b200", tp=4, calibration=site[0])).split())
