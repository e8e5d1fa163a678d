import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

import dsv41sim
from dsv41sim import InputError
from dsv41sim.evidence.claims.expression import evaluate, parse
from dsv41sim.evidence.claims.quantity import QUANTITIES
from dsv41sim.evidence.claims.scope import Scope

ROOT = Path(__file__).parents[1]


@pytest.fixture
def claims(tmp_path):
    def write(*entries, **top):
        base = {"source": "a post", "kind": "reported"}
        listed = [{"id": f"c{i}", **base, **entry} for i, entry in enumerate(entries)]
        path = tmp_path / "claims.yaml"
        path.write_text(yaml.safe_dump({"version": 1, **top, "claims": listed}))
        return path

    return write


@pytest.fixture
def verdict(claims):
    return lambda stated, expression, **more: dsv41sim.check(
        claims({"stated": stated, "expression": expression, **more})
    ).claims[0]


def test_the_built_in_claims_hold():
    result = dsv41sim.check()
    result.assert_ok()
    assert result.counts["pass"] >= 100
    assert len({claim.id for claim in result.claims}) == len(result.claims)
    known = {claim.id for claim in result.claims if claim.status == "known"}
    assert known >= {"active-quarter", "chart-accept-length", "engram-recipe"}


@pytest.mark.parametrize(
    ("change", "broken"),
    [
        ("head_dim=256", "kv-per-position"),
        ("n_routed_experts=320", "backbone-params"),
        ("sliding_window=64", "saved-rings"),
        ("hc_mult=2", "mhc-traffic"),
    ],
)
def test_another_model_fails_them(cli, change, broken):
    run = cli("check", "--set", change, "--json")
    statuses = {claim["id"]: claim["status"] for claim in json.loads(run.stdout)["claims"]}
    assert (run.exit_code, statuses[broken]) == (1, "fail")
    assert statuses["kv-per-position-v4-flash"] == "pass"  # a named model is not under test


def test_check_does_not_load_sympy():
    code = "import sys, dsv41sim; dsv41sim.check(); sys.exit('sympy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0


def test_the_manuals_example_passes(tmp_path):
    example = (ROOT / "docs/claims.md").read_text().split("```yaml\n")[1].split("```")[0]
    (tmp_path / "claims.yaml").write_text(example)
    assert dsv41sim.check(tmp_path / "claims.yaml").counts["pass"] == 2


@pytest.mark.parametrize(
    ("stated", "expression", "more", "status"),
    [
        ("510 GB", "checkpoint_bytes", {}, "pass"),
        ("510.0 GB", "checkpoint_bytes", {}, "fail"),
        ("510.0 GB", "checkpoint_bytes", {"tolerance": "0.1%"}, "pass"),
        ("510.0 GB", "checkpoint_bytes", {"tolerance": "300 MB"}, "pass"),
        ("510.0 GB", "checkpoint_bytes", {"tolerance": "0.2"}, "fail"),
        (890, "kv_bytes_per_position", {"unit": "bytes/token"}, "pass"),
        ("890B", "kv_bytes_per_position", {}, "pass"),
        ("763B", "total_params", {}, "pass"),
        ("763 billion parameters", "total_params", {}, "pass"),
        ("1/4", "0.28", {}, "pass"),
        ("1/4", "0.29", {}, "fail"),
        ("<= 1 GB", "bank_bytes(1Mi)", {}, "pass"),
        (">= 1 GB", "bank_bytes(1Mi)", {}, "fail"),
        ("0.87", "bank_bytes(context=1Mi) / GiB", {}, "pass"),
        ("530 B", "kv_bytes_per_position(head_dim=256)", {}, "pass"),
        ("48,068 B", "kv_bytes_per_position", {"model": "deepseek-v3.2"}, "pass"),
        ("9", "max(2, 3) ^ 2 + floor(0.5)", {}, "pass"),
        ("9", "image_patches(42)", {"model": "deepseek-v3", "kind": "Derived"}, "fail"),
        ("5", "banks", {"known": "a typo"}, "known"),
        ("4", "banks", {"known": "a typo"}, "fail"),
    ],
)
def test_statuses(verdict, stated, expression, more, status):
    assert verdict(stated, expression, **more).status == status


def test_an_unquoted_number_keeps_its_trailing_zero(tmp_path):
    path = tmp_path / "claims.yaml"
    path.write_text("claims: [{id: a, stated: 2.50, expression: 2.54, source: s, kind: derived}]")
    assert not dsv41sim.check(path).ok


@pytest.mark.parametrize(
    ("stated", "expression", "cause"),
    [
        ("475 GB", "checkpoint_bytes", "in GiB, not GB"),
        ("510 GiB", "checkpoint_bytes", "in GB, not GiB"),
        ("8B", "active_params_decode", "wrong phase"),
        ("18.2 GFLOP", "decode_flops(context=128Ki)", "wrong phase"),
        ("21.0 GFLOP", "decode_flops", "weighted"),
        ("19.4 GFLOP", "decode_flops", "multiply-adds"),
        ("94 GiB", 'checkpoint_bytes(group="engram_table")', "half"),
        ("196B", 'total_params(group="engram_table")', "cut off"),
    ],
)
def test_the_likely_cause_is_named(verdict, stated, expression, cause):
    found = verdict(stated, expression)
    assert found.status == "fail"
    assert cause in found.note


def test_no_cause_is_invented(verdict):
    assert verdict("700 B", "kv_bytes_per_position").note == ""


def test_a_claim_can_state_a_commands_figure(verdict):
    weights_bytes = dsv41sim.fit(gpu="h200", tp=4).weights_bytes
    assert (
        verdict(f"{weights_bytes / 2**30:.1f} GiB", 'fit("weights_bytes", gpu="h200", tp=4)').status == "pass"
    )
    assert verdict("0", 'fit("fits", gpu="h100", tp=1)').status == "pass"
    tpot_ms = dsv41sim.estimate(concurrency=8).tpot_ms
    assert verdict(f"{tpot_ms:.2f} ms", 'estimate("tpot_ms", concurrency=8)').status == "pass"


def test_a_model_file_is_found_beside_the_claims(claims, tmp_path):
    preset = (ROOT / "models/deepseek-v4.1-flash.yaml").read_text()
    (tmp_path / "mine.yaml").write_text(preset.replace("\nhead_dim: 512", "\nhead_dim: 256"))
    assert dsv41sim.check(
        claims({"stated": "530 B", "expression": "kv_bytes_per_position"}, model="mine.yaml")
    ).ok


@pytest.mark.parametrize(
    ("stated", "expression", "message"),
    [
        ("1", "kv_bytes_per_postion", "Did you mean 'kv_bytes_per_position'"),
        ("1 B", "bank_bytes(contxt=4)", "Did you mean 'context'"),
        ("1 GFLOP", "checkpoint_bytes", "Units do not match"),
        ("763 B", "total_params", "Units do not match"),
        ("1 B", "checkpoint_bytes + decode_flops", "Units do not match"),
        ("1 B", "bank_bytes(context=1 GB)", "Units do not match"),
        ("1 parsec", "banks", "Unknown unit"),
        ("0,89 GB", "bank_bytes(1M)", "a point before any decimals"),
        ("1 B", "bank_bytes(context=0)", "Use 1 to"),
        ("1 FLOP", "prefill_flops(context=5, cached_tokens=5)", "must be below context"),
        ("1", "9 ** 9 ** 9", "power inside a power"),
        ("1", "2 ** 99999999", "larger than 100"),
        ("1", "99999 ** 99", "larger than 1e"),
        ("1", "(-1) ** 0.5", "not a real number"),
        ("1", "1 / (banks - 4)", "divides by zero"),
        ("1", "(" * 200 + "1" + ")" * 200, "nested"),
        ("1", "-" * 900 + "1", "nested"),
        ("1", "1+" * 5000 + "1", "longer than"),
        ("1", "__import__('os').getcwd()", "not allowed"),
        ("1", "banks.real", "not allowed"),
        ("1", "[1 for _ in [2]]", "not allowed"),
        ("1", "compress_ratios", "not a single number"),
        ("1", 'fit("kv_tokens", log="x")', "Unknown field"),
        ("1", 'fit("kv_token")', "Did you mean 'kv_tokens'"),
    ],
    ids=lambda value: value[:24],
)
def test_bad_claims_are_refused(cli, claims, stated, expression, message):
    run = cli("check", claims({"stated": stated, "expression": expression}))
    assert run.exit_code == 2
    assert message in run.stderr
    assert "claim c0" in run.stderr


@pytest.mark.parametrize(
    ("stated", "expression"),
    [
        ("$0.04", "api_cost"),
        ("$1.2B", "1.2 billion * USD"),
        ("$2/h", "48 USD / day"),
        ("$1.20 per M tokens", "api_cost(context=1, output_tokens=1M) / 1M"),
        ("about 5 min", "300 seconds"),
        ("≈890 B", "kv_bytes_per_position"),
        ("<= 0.9", 'fit("weights_bytes", tp=4, n_routed_experts=320) / fit("weights_bytes", tp=4)'),
    ],
)
def test_figures_as_people_write_them(claims, stated, expression):
    dsv41sim.check(claims({"stated": stated, "expression": expression})).assert_ok()


def test_bad_files_are_refused(claims):
    good = {"stated": "4", "expression": "banks"}
    for entries, top, message in [
        ([good], {"version": 2}, "format version 2"),
        ([], {}, "0 claims"),
        ([good | {"id": "a"}] * 2, {}, "2 claims with the id"),
        ([{"stated": "4"}], {}, "either an expression"),
        ([good | {"kind": "guess"}], {}, "Unknown kind"),
    ]:
        with pytest.raises(InputError, match=message):
            dsv41sim.check(claims(*entries, **top))


WORDS = "banks bank_bytes layers context = 0 1 2.5 1e99 128k GB ms % + - * / ** ( ) [ ] , min floor true 'x'"


@given(st.lists(st.sampled_from(WORDS.split()), max_size=8))
def test_any_expression_has_a_value_or_one_message(words):
    try:
        value = evaluate(parse(" ".join(words)), Scope("deepseek-v4.1-flash", {}).lookup).value
    except InputError as error:
        assert "\n" not in str(error)
    else:
        assert abs(value) <= 1e60


def test_reports_keep_users_text_as_text(cli, claims, tmp_path):
    odd = "<b>|[x](y)\x07"
    path = claims(
        {"id": odd, "stated": "5", "expression": "banks"},
        {"stated": "4", "expression": "banks"},
        {"stated": "15", "underivable": "not public"},
    )
    run = cli("check", path, "--format", "junit", "--output", tmp_path / "out.xml")
    suite = ElementTree.parse(tmp_path / "out.xml").find("testsuite")
    assert run.exit_code == 1
    assert [suite.get(key) for key in ("tests", "failures", "skipped")] == ["3", "1", "1"]
    assert suite.find("testcase/failure").get("message") == "stated 5, computed 4."
    assert r"| \<b\>\|\[x\](y)? | fail |" in cli("check", path, "--format", "markdown").stdout
    with pytest.raises(AssertionError, match="stated 5, computed 4"):
        dsv41sim.check(path).assert_ok()


def test_a_missed_bound_gets_no_likely_cause():
    claims = dsv41sim.check(overrides={"head_dim": 256}).claims
    assert [(c.status, c.note) for c in claims if c.id == "flops-above-v4"] == [("fail", "")]


def test_plain_sums_are_told_from_claims_about_the_model():
    result = dsv41sim.check()
    sums = [claim for claim in result.claims if claim.expression and not claim.depends_on_model]
    assert {"amdahl", "chain-five"} <= {claim.id for claim in sums}
    assert f"{sum(claim.status == 'pass' for claim in sums)} are plain sums" in result.summary()
    for claim in sums:  # none is a sum of literals: each runs a formula of ours
        assert any(name in claim.expression for name in QUANTITIES), claim.id
