import pytest
from hypothesis import given
from hypothesis import strategies as st

from dsv41sim import InputError, Scenario
from dsv41sim.api.inputs import merged, scenario_from
from dsv41sim.spec.gpu import gpu_names, load_gpu
from dsv41sim.spec.record import parse_count

GPU = "generation: Hopper\nmemory_mib: 95830\nhbm_gb_s: 3900\nbf16_tflops: 835\n"


@pytest.fixture
def saved(tmp_path):
    def save(text):
        path = tmp_path / "file.yaml"
        path.write_text(text, encoding="utf-8")
        return str(path)

    return save


@pytest.mark.parametrize(
    ("text", "number"),
    [
        ("128k", 128_000),
        ("128 Ki", 131_072),
        ("1.5M", 1_500_000),
        ("1.125k", 1125),
        ("1,048,576", 2**20),
        ("1\xa0048\u202f576", 2**20),
        ("4'096", 4096),
        ("1.00E+06", 10**6),
        (8.0, 8),
    ],
)
def test_counts(text, number):
    assert parse_count(text) == number


@pytest.mark.parametrize(
    "text", ["128.000", "1.048.576", "0,500", "1,5", "1,5k", "2.5", "", "nan", "1e16", True]
)
def test_doubtful_counts_are_refused(text):
    with pytest.raises(InputError):
        parse_count(text)


@given(st.integers(0, 10**15))
def test_a_count_reads_as_it_prints(number):
    assert parse_count(f"{number:,}") == parse_count(f"{number:_}") == parse_count(str(number)) == number


_AWKWARD = st.sampled_from(["no", "1e3", "010", "0.30", "a: b", "#x", "模型/config.json", "~"])


@given(
    st.fixed_dictionaries(
        {},
        optional={
            "model": _AWKWARD,
            "engine_version": _AWKWARD,
            "overrides": st.dictionaries(
                st.sampled_from(["head_dim", "compress_ratios"]),
                st.integers(0, 9) | _AWKWARD | st.lists(st.integers(0, 9)) | st.none(),
            ),
            "engine": st.sampled_from(["vllm", "SGLang"]),
            "tp": st.integers(1, 4096),
            "vision": st.booleans(),
            "draft_tokens": st.integers(0, 64),
            "mem_fraction": st.floats(0, 1, exclude_min=True),
            "request_rate": st.floats(1e-9, 1e9),
            "input_tokens": st.sampled_from(["128k", "1Mi", 1]),
        },
    )
)
def test_a_saved_scenario_loads_the_same(tmp_path_factory, fields):
    path, scenario = tmp_path_factory.getbasetemp() / "scenario.yaml", Scenario.parse(fields)
    scenario.save(path)
    assert Scenario.load(path) == scenario


def test_a_scenario_as_typed(saved):
    text = "Version: 1.0\nEngine: SGLang\nmax-context: 128Ki\nInput Tokens: 8,192\nvision: no\ntp:\n"
    assert Scenario.load(saved(text)) == Scenario(
        engine="sglang", max_context=131072, input_tokens=8192, vision=False
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        ("tp:4", "a space after each colon"),
        ("version: 2", "format version 2; this release reads 1"),
        ("tp: 2\nTP: 4", "tp is given twice"),
        ("concurency: 4", "Did you mean 'concurrency'"),
        ("engine_version: 0.30", "0.3 may be 0.30"),
        ("mem_fraction: 0,9", "a decimal point"),
        ("mem_fraction: 90", "less than or equal to 1"),
        ("tp: yes", "not a whole number"),
        ("input_tokens: 10\ncached_tokens: 11", "Use at most 10"),
        ("concurrency: 4\nrequest_rate: 1", "both set"),
    ],
)
def test_a_bad_scenario_exits_with_its_cause(cli, saved, text, cause):
    run = cli("fit", "--scenario", saved(text))
    assert (run.exit_code, run.stdout) == (2, "")
    assert cause in run.stderr


def test_options_lie_over_a_file(saved):
    path = saved("tp: 2\ngpu: h200\nconcurrency: 8\noverrides: {head_dim: 256}")
    assert merged(path, {"tp": 4, "gpu": None, "request_rate": 2, "overrides": ["hc_mult=2"]}) == Scenario(
        tp=4, gpu="h200", request_rate=2, overrides={"head_dim": 256, "hc_mult": "2"}
    )
    with pytest.raises(InputError, match="tp is given twice"):
        merged(None, {"tp": 2, "TP": 4})


def test_a_workload_file_keeps_its_share_of_cached_tokens(saved):
    path = saved("version: 1\ninput_tokens: 10k\ncached_tokens: 9k\noutput_tokens: 100\nconcurrency: 3")
    scenario = scenario_from(None, {"workload": path, "input_tokens": 2000})
    assert (scenario.cached_tokens, scenario.output_tokens, scenario.concurrency) == (1800, 100, 3)


@pytest.mark.parametrize(
    ("printed", "name"),
    [
        ("NVIDIA H100 80GB HBM3", "h100"),
        ("NVIDIA H20-3e", "h20-3e"),
        ("NVIDIA H200", "h200"),
        ("NVIDIA A100-SXM4-80GB", "a100-80g"),
        ("NVIDIA B300 SXM6 AC", "b300"),
        ("NVIDIA GB10", "dgx-spark"),
        ("NVIDIA GeForce RTX 5090", "rtx-5090"),
        ("NVIDIA RTX PRO 6000 Blackwell Server Edition", "rtx-pro-6000"),
        ("AMD Instinct MI300X", "mi300x"),
    ],
)
def test_gpu_names_as_drivers_print_them(printed, name):
    assert load_gpu(printed).name == name


def test_no_alias_names_two_gpus():
    for name in gpu_names():
        assert {load_gpu(alias).name for alias in (name.upper(), *load_gpu(name).aliases)} == {name}


def test_a_different_card_is_not_taken_for_its_sibling():
    with pytest.raises(InputError, match=r"Did you mean 'h100'.*your own in a \.yaml file"):
        load_gpu("NVIDIA H100 PCIe")


def test_a_gpu_file(saved):
    gpu = load_gpu(saved(f"version: 1\nName: h100-nvl\nprice_date: 2026-07-01\n{GPU}"))
    assert (gpu.name, gpu.generation, gpu.price_date) == ("h100-nvl", "hopper", "2026-07-01")
    assert gpu.peak_flops("fp8") == 835e12


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("95830", "94", "94 GiB is 96256"),
        ("3900", "", "hbm_gb_s is empty"),
        ("bf16", "fp8", "bf16_tflops is missing"),
    ],
)
def test_a_bad_gpu_file(saved, old, new, cause):
    with pytest.raises(InputError, match=cause):
        load_gpu(saved(GPU.replace(old, new)))
