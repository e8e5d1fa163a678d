import warnings
from itertools import combinations

import pytest

import dsv41sim
from dsv41sim.report.charts import Bars, Lines, Series, agreement, figure, image_bytes
from dsv41sim.report.labels import short

PNG = b"\x89PNG"
DRAWN = [
    "accuracy",
    "cache --workload coding-agent --requests 500",
    "compare",
    "estimate --tp 4 --concurrency 16",
    "experts",
    "fit --gpu h200 --tp 8",
    "model",
    "plan --gpu b200 --engine vllm --max-gpus 4 --concurrency 8",
    "session",
    "simulate --tp 4 --concurrency 8 --requests 50",
    "speculate",
    "training",
]


@pytest.mark.parametrize("line", DRAWN)
def test_a_command_saves_its_picture(cli, tmp_path, line):
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)  # how matplotlib reports a collapsed layout or axis
        assert cli(*line.split(), "--plot", tmp_path / "out.png").exit_code == 0
    assert (tmp_path / "out.png").read_bytes().startswith(PNG)


@pytest.mark.parametrize(("suffix", "start"), [("SVG", b"<?xml"), ("pdf", b"%PDF")])
def test_the_suffix_chooses_the_format_and_files_repeat_exactly(tmp_path, suffix, start):
    paths = [tmp_path / f"{name}.{suffix}" for name in "ab"]
    for path in paths:
        dsv41sim.fit(tp=4).plot(path)
    assert paths[0].read_bytes().startswith(start)
    assert paths[0].read_bytes() == paths[1].read_bytes()


@pytest.mark.parametrize("name", ["out.jpeg", "out", "missing/out.png"])
def test_a_bad_name_gets_one_message_and_no_file(cli, tmp_path, name):
    run = cli("fit", "--plot", tmp_path / name)
    assert (run.exit_code, run.stderr.count("\n")) == (2, 1)
    assert list(tmp_path.iterdir()) == []


def test_an_answer_without_a_picture_is_printed_and_says_so(cli, tmp_path):
    run = cli("estimate", "--gpu", "h100", "--tp", "1", "--plot", tmp_path / "out.png")
    assert run.exit_code == 1
    assert run.stdout.startswith("Does not fit")
    assert "no picture" in run.stderr
    assert list(tmp_path.iterdir()) == []


def test_the_map_has_a_row_for_each_bank():
    rows = dsv41sim.model().charts()[0].rows()
    assert [layers[0] for _, layers in rows] == [0, 2, 8, 14, 20]
    assert [label.split("= ")[-1] for label, _ in rows[1:]] == ["178 B", "178 B", "178 B", "356 B"]


@pytest.mark.parametrize("name", ["deepseek-v1", "deepseek-v3.2", "deepseek-v4-pro", "deepseek-v4.1-flash"])
def test_the_map_draws_every_layer_once_in_a_few_rows(name):
    chart = dsv41sim.model(name).charts()[0]
    bars = figure([chart]).axes[0].patches
    assert sorted(round(bar.get_center()[0]) for bar in bars) == list(range(len(chart.layers)))
    assert len(chart.rows()) <= 5


def test_crowded_notes_do_not_overlap():
    x = [0, 10, *(5 + i / 50 for i in range(8))]
    drawn = figure([Lines("", "x", "y", [Series("", x, x, True, notes=[f"{v} x b200" for v in x])])])
    drawn.draw_without_rendering()
    boxes = [text.get_window_extent() for text in drawn.axes[0].texts]
    assert len(boxes) >= 4
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))


def test_names_are_not_read_as_mathematics():
    name = r"$\notacommand$"
    assert image_bytes(figure([Bars(name, name, {name: 1})]), "png").startswith(PNG)


def test_agreement_shows_the_ratio():
    _, ratios = agreement("", "measured", "ms", [Series("runs", [10, 100], [5, 120], points=True)])
    assert [list(series.y) for series in ratios.series] == [[0.5, 1.2], [1, 1]]


@pytest.mark.parametrize(
    ("value", "text"), [(0, "0"), (0.0123456, "0.0123"), (999.9, "1k"), (-2.5e6, "-2.5M")]
)
def test_short_numbers(value, text):
    assert short(value) == text
