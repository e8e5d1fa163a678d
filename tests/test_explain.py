import json

import pytest
import sympy

import dsv41sim
from dsv41sim import InputError
from dsv41sim.evidence.claims.quantity import QUANTITIES
from dsv41sim.ledger import flops
from dsv41sim.readers.config import load_model

NAMES = [each.name for each in dsv41sim.explain().quantities]


@pytest.mark.parametrize("name", NAMES)
def test_every_formula_gives_its_number(name):
    result = dsv41sim.explain(name, context=5001)
    values = {result.symbols[key]: sympy.nsimplify(value) for key, value in result.values.items()}
    assert float(result.expression.xreplace(values)) == pytest.approx(result.value, rel=1e-12)
    assert sum(term.value for term in result.terms) == pytest.approx(result.value, rel=1e-12)


@pytest.mark.parametrize(
    "model", ["deepseek-v4.1-flash", "deepseek-v4-flash", "deepseek-v3.2", "deepseek-v1"]
)
def test_figures_are_those_of_the_model_command(model):
    described = dsv41sim.model(model, context=4001).to_dict()
    shared = described.keys() & QUANTITIES.keys() - {"image_flops"}
    assert len(shared) >= 8
    for name in shared:
        terms = dsv41sim.explain(name, model, context=4001).terms
        assert sum(term.value for term in terms) == pytest.approx(described[name], rel=1e-12), name


def test_a_free_symbol_can_be_differentiated_and_taken_to_a_limit():
    width = dsv41sim.explain("kv_bytes_per_position", symbolic="head_dim")
    assert width.expression.subs(width.symbols["head_dim"], 256) == 530
    assert width.smooth.diff(width.symbols["head_dim"]) == sympy.Rational(45, 32)
    state = dsv41sim.explain("bank_bytes / context", symbolic=["context"])
    assert sympy.limit(state.smooth, state.symbols["context"], sympy.oo) == 890
    keys = dsv41sim.explain("scored_keys / context", symbolic="context")
    assert sympy.limit(keys.smooth, keys.symbols["context"], sympy.oo) == sympy.Rational(5, 2)


@pytest.mark.parametrize(
    ("text", "formula", "value"),
    [
        ("tokens_per_round([0.5, 0.2])", "rates_0*rates_1 + rates_0 + 1", 1.6),
        ("team_time([3 s, 5 s], [1 s, 2 s])", "serial_0 + serial_1 + Max(parallel_0, parallel_1)", 8),
        ("chain_length(0.5, 2)", "acceptance**(draft_tokens + 1)", 1.75),
        ("chain_length(1, 2)", "draft_tokens + 1", 3),
        ("interpolate(3, [0, 2, 4], [0, 10, 30])", "Max(x, xs_1)", 20),
        ("effort_growth(100)", "Max(70, effort)", 2.5),
        ("bank_bytes(context=1M)", "floor(N/2)", 890e6),
    ],
)
def test_a_calls_numbers_are_put_into_its_formula(text, formula, value):
    result = dsv41sim.explain(text)
    assert formula in result.formula
    assert [result.value, result.terms[0].value] == pytest.approx([value, value])


@pytest.mark.parametrize("key", ["engram_n_heads", "engram_max_ngram_size", "engram_vocab_size", "hc_mult"])
def test_a_free_symbol_gives_what_setting_its_key_does(key):
    result = dsv41sim.explain("total_params", symbolic=key)
    changed = dsv41sim.explain("total_params", overrides={key: 2 * result.values[key]}).value
    formula = result.expression.subs(result.symbols[key], 2 * result.values[key])
    assert float(formula) == pytest.approx(changed, rel=1e-5)


def test_a_dense_model_has_no_distinct_experts():
    with pytest.raises(InputError, match="no routed experts"):
        dsv41sim.explain("distinct_experts", "deepseek-v1")


def test_a_formula_with_a_free_symbol_is_shown_once():
    result = dsv41sim.explain("bank_bytes", symbolic="context")
    assert result.formula == "356*N + 1068*floor(N/2)"
    assert str(result).count("floor") == result.to_latex().count("lfloor") == 1


def test_solving_reaches_the_end_of_an_arguments_range():
    assert dsv41sim.explain("effort_growth - 2", solve="effort").crossing == {"effort": 91}


def test_solving_finds_where_v41_first_needs_fewer_flops():
    gap = 'decode_flops_weighted - decode_flops_weighted(model="deepseek-v4-flash")'
    result = dsv41sim.explain(gap, solve="context")
    found, context = result.crossing["context"], result.symbols["context"]
    new, old = load_model(), load_model("deepseek-v4-flash")
    fewer = [flops.decode_flops(new, n, True) < flops.decode_flops(old, n, True) for n in (found - 1, found)]
    assert fewer == [False, True]
    (root,) = sympy.solve(result.smooth, context)
    assert float(root) == pytest.approx(found, rel=0.01)


def test_the_command(cli):
    assert "kv_bytes_per_position" in cli("explain").stdout
    text = cli("explain", "kv_bytes_per_position", "--set", "head_dim=256").stdout
    assert "530 B per position" in text
    assert "Leaves out" in text
    assert json.loads(cli("explain", "bank_bytes", "--context", "1M", "--json").stdout)["value"] == 890e6
    assert r"\left\lceil{\frac{e}{16}}" in cli("explain", "main_entry_bytes", "--latex").stdout
    assert "= 0 parameters" in cli("explain", "moe_params", "--model", "deepseek-v1").stdout
    assert r"$$\begin{aligned}" in dsv41sim.explain("banks")._repr_html_()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"symbolic": "num_hidden_layers"}, "layer schedule"),
        ({"symbolic": "contxt"}, "Did you mean 'context'"),
        ({"context": "lots"}, "Write a number"),
        ({"contxt": 4}, "Unknown argument"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(InputError, match=message):
        dsv41sim.explain("bank_bytes", **arguments)
