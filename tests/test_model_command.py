import json
import subprocess
import sys

import pytest

import dsv41sim
from dsv41sim.files import DATA
from dsv41sim.readers.config import model_names


def test_the_answer_comes_first(cli):
    sizes, formats, kv = cli("model").stdout.splitlines()[:3]
    assert sizes.startswith("deepseek-v4.1-flash: 510.29 GB (475.24 GiB) checkpoint, 763.2B parameters")
    assert formats.startswith("Formats: weights fp8, experts mxfp4")
    assert kv.startswith("KV: 890 bytes per position")


def test_json(cli):
    result = json.loads(cli("model", "--context", "1Mi", "--set", "n_routed_experts=256", "--json").stdout)
    assert (result["checkpoint_bytes"], result["banks"], result["context"]) == (413_974_276_440, 4, 2**20)


@pytest.mark.parametrize("name", model_names())
def test_breakdowns_add_up(name):
    result = dsv41sim.model(name)
    assert result.to_frame()["decode_flops"].sum() == result.decode_flops
    assert sum(bank.bytes_per_position for bank in result.bank_layout) == result.kv_bytes_per_position


def test_large_figures_print_in_full():
    assert "3,112,960 bytes per position" in str(dsv41sim.model("v1", overrides="num_key_value_heads=64"))


def test_a_model_with_no_bank():
    changes = dict.fromkeys(
        ["kv_source_layer_ids", "index_source_layer_ids", "candidate_source_layer_id"], "none"
    )
    assert "KV: 0 bytes" in str(dsv41sim.model(overrides=changes | {"compress_ratios": "0*40"}))


def test_a_copied_preset_is_a_model_file(tmp_path):
    path = tmp_path / "mine.yaml"
    path.write_text((DATA / "models/deepseek-v3.yaml").read_text().replace("layers: 61", "layers: 30"))
    assert dsv41sim.model(path).kv_bytes_per_position == 30 * 576 * 2


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["model", "--context", "2Mi"], "Use 1 to 1048576"),
        (["model", "--set", "hidden_size"], "is not key=value"),
        (["model", "--expert-dtype", "int4"], "Choose from: mxfp4"),
        (["model", "v3", "--model", "v1"], "Two models"),
        (["compare", "--context", "0"], "at least 1"),
        (["modle"], "Did you mean 'model'"),
    ],
)
def test_bad_input_exits_2_with_one_line(cli, args, cause):
    run = cli(*args)
    assert (run.exit_code, run.stdout, run.stderr.count("\n")) == (2, "", 1)
    assert cause in run.stderr


def test_compare_sets_a_change_beside_the_original():
    frame = dsv41sim.compare(overrides={"kv_source_layer_ids": "2,20"}).to_frame()
    assert list(frame["model"]) == ["deepseek-v4.1-flash", "deepseek-v4.1-flash, changed"]
    assert list(frame["kv_bytes_per_position"]) == [890, 534]


def test_compare_says_when_it_extrapolates(cli):
    assert "own limit: deepseek-v1." in cli("compare").stdout
    assert "own limit" not in cli("compare", "--context", "4096").stdout


def test_quick_commands_import_no_heavy_library():
    script = (
        "import sys; from dsv41sim.commands.app import app\n"
        "for name in ('--help', 'model', 'compare', 'fit'): app([name], standalone_mode=False)\n"
        "print(*sys.modules, file=sys.stderr)"
    )
    run = subprocess.run([sys.executable, "-c", script], cwd=DATA, capture_output=True, text=True, check=True)
    heavy = {"numpy", "pandas", "sympy", "matplotlib", "scipy", "torch", "rich", "huggingface_hub"}
    assert heavy.isdisjoint(run.stderr.split())
