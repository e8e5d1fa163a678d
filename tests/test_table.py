import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import dsv41sim
from dsv41sim import InputError
from dsv41sim.api import cases
from dsv41sim.readers.table import SEPARATORS, table_rows
from dsv41sim.report.view import Table, as_text

KNOWN = ("gpu", "mem_fraction")
CLEAN = "label,gpu,mem_fraction\na,h200,0.92\nb,b200,\n"


def rows(text):
    return list(table_rows(text, KNOWN, "file"))


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", " , "),
        CLEAN.replace("gpu,mem_fraction", "GPU,Mem Fraction"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("b200,", "b200"),
        CLEAN.replace("\nb", "\n\n,,\n# second try\nb"),
        CLEAN.replace("\nb", "\nlabel,gpu,mem_fraction\nb"),
        "Our options, March\n\n" + CLEAN,
        "sep=,\n" + CLEAN,
        f"```csv\n{CLEAN}```\n",
    ],
)
def test_tables_as_people_save_them(text):
    assert rows(text) == [
        {"label": "a", "gpu": "h200", "mem_fraction": "0.92"},
        {"label": "b", "gpu": "b200", "mem_fraction": ""},
    ]


def test_a_title_may_be_a_column_name():
    assert rows("GPU,\nlabel,gpu\na,h200") == [{"label": "a", "gpu": "h200"}]


def test_other_columns_stay_as_typed():
    assert rows("My Note;gpu\n1,5;h200") == [{"My Note": "1,5", "gpu": "h200"}]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        ("a,b\n1,2", "no header row"),
        ("gpu,GPU\na,b", "two columns named 'gpu'"),
        ("Title\ngpu,mem_fraction\nh200,0,92", "line 3: more cells"),
        ('gpu\n"h200', "Check its quotes"),
        pytest.param("gpu," + ",".join(map(str, range(1000))), "over 1,000 columns", id="wide"),
    ],
)
def test_a_bad_table_is_refused_by_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        rows(text)


@given(
    st.lists(st.text('ab é,;|\t"\n#', min_size=1).map(str.strip), min_size=1, max_size=5),
    st.sampled_from(SEPARATORS),
)
def test_any_label_survives_a_spreadsheet(labels, separator):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator="\n")
    writer.writerows([("label", "gpu"), *((label, "h200") for label in labels)])
    assert [row["label"] for row in rows(text.getvalue())] == labels


@pytest.fixture
def cases_file(tmp_path):
    path = tmp_path / "cases.csv"
    path.write_text("name,gpu,tp,concurency\nfirst,h200,8,4\nsecond,b2000,4,4\nthird,,4,4\n")
    return path


def test_a_refused_case_does_not_stop_the_rest(cli, cases_file):
    run = cli("fit", "--cases", cases_file, "--gpu", "b300", "--json")
    first, second, third = json.loads(run.stdout)
    assert run.exit_code == 1
    assert first["input"] == {"name": "first", "concurency": "4"}
    assert first["kv_tokens"] == dsv41sim.fit(gpu="h200", tp=8).kv_tokens
    assert "Did you mean 'b200'?" in second["error"]
    assert third["scenario"]["gpu"] == "b300"


def test_unused_columns_are_named(cases_file, caplog):
    assert "not scenario fields: name, concurency." in str(dsv41sim.fit(cases=cases_file))
    assert caplog.messages == ["Column 'concurency' is not used. Did you mean 'concurrency'?"]


def test_cases_without_labels_show_their_fields(cases_file):
    cases_file.write_text("gpu,tp\nh200,8\n")
    assert "gpu=h200 tp=8" in str(dsv41sim.fit(cases=cases_file))


def test_cases_make_a_flat_frame(cases_file):
    frame = dsv41sim.fit(cases=cases_file).to_frame()
    assert list(frame["input.name"]) == ["first", "second", "third"]
    assert list(frame["case"]) == ["gpu=h200 tp=8", "gpu=b2000 tp=4", "tp=4"]
    assert list(frame["error"].notna()) == [False, True, False]
    assert frame["scenario.tp"].max() == 8
    assert not any(isinstance(cell, list | dict) for cell in frame.to_numpy().flat)


def test_too_many_or_no_cases(cases_file, monkeypatch):
    monkeypatch.setattr(cases, "MAX_CASES", 2)
    with pytest.raises(InputError, match="over 2 rows"):
        dsv41sim.fit(cases=cases_file)
    cases_file.write_text("gpu,tp\n")
    with pytest.raises(InputError, match="no rows"):
        dsv41sim.fit(cases=cases_file)


def test_printed_tables_align_wide_and_wrapped_cells():
    table = Table(["Name", "N"], [["模型", 1000], ["a\nb\x1b", None]], "Title")
    assert as_text([table]).splitlines() == [
        "Title",
        "Name      N",
        "───────────",
        "模型  1,000",
        "a         -",
        "b?",
    ]


def test_varied_fields_give_every_combination(cli):
    run = cli("estimate", "--vary", "tp=2,4", "--vary", "Input-Tokens=1k, 8Ki", "--json")
    singles = [dsv41sim.estimate(tp=tp, input_tokens=tokens) for tp in (2, 4) for tokens in (1000, 8192)]
    assert [row["ttft_ms"] for row in json.loads(run.stdout)] == [one.ttft_ms for one in singles]


def test_the_best_case_that_runs_is_named_first():
    found = dsv41sim.fit(gpu="h200", vary={"tp": [1, 3, 4, 8]})
    first, second, *_ = str(found).splitlines()
    assert first == "2 of 4 cases run."
    assert second.startswith("Most KV tokens") and second.endswith("row 4 (tp=8).")
    assert list(found.charts()[0].values) == ["3 (tp=4)", "4 (tp=8)"]


@pytest.mark.parametrize("text", ["tp", "tp=", "tp=2,,4", "tpp=2", "input_tokens=128,000"])
def test_a_bad_variation_is_refused(cli, text):
    run = cli("fit", "--vary", text)
    assert (run.exit_code, run.stdout, run.stderr.count("\n")) == (2, "", 1)


def test_cases_keep_their_warnings_and_labels():
    server = {"gpu": "h200", "engine": "sglang", "tp": 8, "max_requests": 64}
    found = dsv41sim.fit(**server, vary={"engine_version": ["0.5.20", "1.0.1"]})
    assert "Row 1: One prompt of over" in str(found)
    assert found.to_dict()[1]["case"] == "engine_version=1.0.1"
    assert "Row 2: Requests queue" in str(dsv41sim.estimate(max_requests=4, vary={"concurrency": [4, 9]}))
