import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

import dsv41sim
from dsv41sim import InputError
from dsv41sim.evidence.claims.prose import last_figure

ROOT = Path(__file__).parents[1]
KV = "<!-- check: kv_bytes_per_position -->"
SERVE = "vllm serve deepseek-ai/DeepSeek-V4.1-Flash --tensor-parallel-size"


@pytest.fixture
def page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(text, name="post.md"):
        Path(name).write_text(text, encoding="utf-8")
        return name

    return write


def notebook(*cells):
    listed = [{"cell_type": kind, "source": text.splitlines(keepends=True)} for kind, text in cells]
    return json.dumps({"cells": listed, "nbformat": 4}, indent=1)


@pytest.mark.parametrize(
    "text",
    [
        "V4.1 on 8 H200 takes N B @ a token.",
        "It takes **N B**@.",
        "It takes **N B @**.",
        "It takes *N* bytes per token @",
        "It takes `N B` @",
        "It takes [N B](https://example.com/page-12) @",
        "It takes [N B][1] @\n\n[1]: https://example.com",
        "It is small (N&nbsp;B).@",
        "An N-byte entry @",
        "It takes N B of global KV @",
        "It takes ~~980~~ N B[^1] @",
        "It takes N B<sup>2</sup> @",
        "From 3,514 B -> N B @",
        "It takes N\nB\n@ in all.",
        "# N B @",
        "> - about N B/token @",
        "| Model | KV |\n|---|---|\n| V4.1 | N B @ |",
        "| Model | KV (B/token) |\n|---|---|\n| V4.1 | N @ |",
        "| | V4.1 |\n|---|---|\n| KV bytes | N @ |",
        "<table><tr><td>4</td><td><b>N B</b> @</td></tr></table>",
        "---\ntitle: 4 banks\n---\nN B @ <!-- check the spelling -->",
        "N B <!--CHECK:kv_bytes_per_position-->",
        "N B <!-- check kv_bytes_per_position -->",
        "> N B <!--\n> check: kv_bytes_per_position\n> -->",
    ],
)
def test_the_figure_before_the_comment_is_the_claim(page, text):
    for figure, status in (("890", "pass"), ("980", "fail")):
        (claim,) = dsv41sim.check(page(text.replace("N", figure).replace("@", KV))).claims
        assert (claim.stated, claim.status) == (int(figure), status)


@pytest.mark.parametrize(
    ("text", "figure"),
    [
        ("16,384 positions", "16,384 positions"),
        ("of 16\u202f384 positions", "16,384 positions"),
        ("1 890 B", "1,890 B"),
        ("an H200 890 B", "890 B"),
        ("has 552B.", "552B"),
        ("costs US$0.04", "$0.04"),
        ("by \u22125 percent", "-5 percent"),
        ("is .87 GiB", "0.87 GiB"),
        ("only 1/4 as much", "1/4"),
        ("under 1 GB", "<= 1 GB"),
        ("no more than 1 GB", "<= 1 GB"),
        ("≥ 72 h", ">= 72 h"),
        ("200 tokens a second", "200 tokens per second"),
    ],
)
def test_figures_in_prose(text, figure):
    assert last_figure(text) == figure


@given(st.integers(0, 10**15), st.sampled_from(", \xa0\u202f'"), st.sampled_from(["B", "tokens/s", "GiB"]))
def test_any_grouping_of_thousands_keeps_the_number(number, separator, unit):
    grouped = f"{number:,}"
    assert last_figure(f"V4.1 has {grouped.replace(',', separator)} {unit}") == f"{grouped} {unit}"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("It is small @", "No figure"),
        ("It takes 890 B. That is small @", "No figure"),
        ("It takes 890 B and is not at all large @", "No figure"),
        ("V4.1 @", "No figure"),
        ("| a | b |\n|-|-|\n| 890 B | @ |", "No figure"),
        ("890 B\n\n@", "No figure"),
        ("10<sup>890</sup> B @", "No figure"),
        ("800-890 B @", "part of a range"),
        ("800 \u2013 890 B @", "part of a range"),
        ("0,89 kB @", "a point before any decimals"),
        ("890 @", "Units do not match"),
        ("4bn <!-- check: banks -->", "no known unit"),
        ("890 B <!-- check: -->", "no expression"),
        ("890 B <!-- check: kv_bytes_per_postion -->", "Did you mean"),
        ("890 B <!-- check: kv_bytes_per_position", "does not read this as a comment"),
        ("890 B <!\u2014 check: kv_bytes_per_position \u2014>", "does not read this as a comment"),
        ("| a |\n|-|\n| 890 B | @", "does not read this as a comment"),
        ("4 <!-- check: banks tolerance=1 GB -->", "Cannot read the fields"),
        ("<!-- check: starts gpu=h200 -->", "No code block"),
        (f"```\n{SERVE} 8\n```\n<!-- check: starts gpu=h200 -->", "No code block"),
    ],
)
def test_a_comment_that_cannot_be_checked_is_refused_at_its_line(cli, page, text, message):
    run = cli("check", page(f"890 B {KV}\n\n" + text.replace("@", KV)))
    assert run.exit_code == 2
    assert f"post.md:{3 + text.count(chr(10))}: " in run.stderr
    assert message in " ".join(run.stderr.split())


PIECES = [
    "@",
    "890 B",
    "\n",
    "\n\n",
    "`",
    "```",
    "|",
    "|-|",
    "> ",
    "<![",
    "<!",
    "<!--",
    "-->",
    "<td>",
    "<tr>",
    "<pre>",
    "</pre>",
    "<table>",
    "    ",
    "[",
]


@given(st.lists(st.sampled_from(PIECES), max_size=12))
def test_any_page_has_verdicts_or_one_message(tmp_path_factory, pieces):
    path = tmp_path_factory.getbasetemp() / "any.md"
    path.write_text("".join(pieces).replace("@", KV))
    try:
        assert dsv41sim.check(path).claims
    except InputError as error:
        assert "any.md" in str(error)


def test_comments_in_code_are_examples(page):
    examples = f"`1 B {KV}`\n\n```md\n2 B {KV}\n```\n\n    3 B {KV}\n\n4 B \\{KV}\n\n"
    (claim,) = dsv41sim.check(page(f"{examples}The line\nof 890 B {KV}")).claims
    assert (claim.file, claim.line, claim.status) == ("post.md", 12, "pass")
    with pytest.raises(InputError, match="No claim was found"):
        dsv41sim.check(page(examples))


def test_options_follow_the_expression(page):
    text = (
        "900 B <!-- check: kv_bytes_per_position tolerance=2% -->, "
        "48,068 B <!-- check: kv_bytes_per_position model=deepseek-v3.2 -->, "
        '48,068 B <!-- check: kv_bytes_per_position(index_topk=8, model="deepseek-v3.2") tolerance="1 B" -->'
        '5 <!-- check: banks known="a typo" -->, 6 <!-- check: 2 * 3 -->'
    )
    result = dsv41sim.check(page(text))
    assert [claim.status for claim in result.claims] == ["pass", "pass", "pass", "known", "pass"]
    assert [claim.depends_on_model for claim in result.claims] == [True, True, True, True, False]


def test_files_without_claims_are_named(cli, page):
    good, bad, empty = page(f"890 B {KV}", "a.md"), page(f"\n980 B {KV}", "b.MD"), page("Hello", "c.md")
    run = cli("check", good, bad, empty)
    assert run.exit_code == 1
    assert "b.MD:2" in run.stdout
    assert "No claims in: c.md." in " ".join(run.stdout.split())
    assert cli("check", empty).exit_code == 2
    assert cli("check", empty, "--allow-empty").stdout.startswith("Nothing checked")


@pytest.mark.parametrize(
    ("fields", "command", "status"),
    [
        ("gpu=h200", f"{SERVE} 8", "pass"),
        ("gpu=h100", f"$ {SERVE} \\\n    1", "fail"),
        ("gpu=h200", f"{SERVE} 7", "fail"),
        ("gpu=h200 n_routed_experts=3840", f"{SERVE} 8", "fail"),
    ],
)
def test_a_launch_command_must_start(page, fields, command, status):
    text = f"<!-- check: starts {fields} -->\nRun `this`:\n\n```sh\n{command}\n```\n\n```\n{SERVE} 4\n```"
    (claim,) = dsv41sim.check(page(text)).claims
    assert (claim.status, claim.line, bool(claim.note)) == (status, 1, status == "fail")


@pytest.mark.parametrize(
    ("fields", "command", "message"),
    [
        ("", f"{SERVE} 8", "does not name its GPU"),
        ("gpu=h2000", f"{SERVE} 8", "h2000"),
        ("gpus=h200", f"{SERVE} 8", "Did you mean"),
        ("gpu=h200", "pip install vllm", "starts no engine"),
    ],
)
def test_a_launch_that_cannot_be_read_is_refused(page, fields, command, message):
    with pytest.raises(InputError, match=f"post.md:1: .*{message}"):
        dsv41sim.check(page(f"<!-- check: starts {fields} -->\n```\n{command}\n```"))


def test_a_notebook_gives_the_cell_and_the_line_of_its_file(page):
    text = notebook(
        ("code", f"# 1 B {KV}"),
        ("markdown", f"# KV\n\nIt takes 980 B {KV}\n\n<!-- check: starts gpu=h200 -->"),
        ("code", f"!{SERVE} 8"),
    ).replace("<", "\\u003c")
    figure, launch = dsv41sim.check(page(text, "a.ipynb")).claims
    assert "980 B" in text.split("\n")[figure.line - 1]
    assert (figure.id, figure.status, launch.status) == (f"a.ipynb:{figure.line} (cell 2)", "fail", "pass")
    for broken in ("", "[]", '{"cells": [{"cell_type": "markdown", "source": 4}]}'):
        with pytest.raises(InputError, match="not a notebook"):
            dsv41sim.check(page(broken, "a.ipynb"))


def test_github_annotations_are_escaped(cli, page):
    run = cli("check", page("\n5% <!-- check: 4% -->", "a,b:\n%.md"), "--format", "github")
    annotation, summary = run.stdout.splitlines()
    assert annotation == (
        "::error file=a%2Cb%3A%0A%25.md,line=2,title=dsv41sim check::4%25: stated 5%25, computed 4%25."
    )
    assert (run.exit_code, summary[:6]) == (1, "FAILED")
    assert cli("check", page(KV), "--format", "github").stderr.startswith("::error file=post.md,line=1,")


def test_a_claims_file_gives_lines_too(page):
    text = "# ours\nclaims:\n- {id: a, stated: 5, expression: banks, source: s, kind: derived}"
    result = dsv41sim.check(page(text, "c.yaml"))
    assert "a (c.yaml:3)" in str(result)
    assert result.to_github().startswith("::error file=c.yaml,line=3,")


def test_the_hook_passes_files_without_claims_and_fails_wrong_ones(cli, page):
    (hook,) = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    _, *arguments = shlex.split(hook["entry"])
    assert cli(*arguments, page("Hello")).exit_code == 0
    assert cli(*arguments, page(f"980 B {KV}", "-a.md")).exit_code == 1


def test_the_action_takes_its_inputs_as_text(page, tmp_path):
    steps = yaml.safe_load((ROOT / "action.yml").read_text())["runs"]["steps"]
    assert not any("${{" in step.get("run", "") for step in steps)
    program = tmp_path / "dsv41sim/bin/dsv41sim"
    program.parent.mkdir(parents=True)
    program.write_text(f"#!{sys.executable}\nimport sys\nprint(*sys.argv[1:], sep='|')")
    program.chmod(0o755)
    page("", "my post.md")

    def run(files, changes=""):
        variables = os.environ | {"FILES": files, "CHANGES": changes, "RUNNER_TEMP": str(tmp_path)}
        return subprocess.run(
            ["bash", "-ec", steps[-1]["run"]], env=variables, capture_output=True, text=True
        )

    assert run("*.md\n$(echo a); b\n", "head_dim=256\n*").stdout == (
        "check|--format|github|--set=head_dim=256|--set=*|--|my post.md|$(echo a); b\n"
    )
    assert run("\n").returncode == 2


def test_the_manuals_example_passes(page):
    example = (ROOT / "docs/claims.md").read_text().split("````markdown\n")[1].split("````")[0]
    assert [claim.status for claim in dsv41sim.check(page(example)).claims] == ["pass"] * 3


def test_the_figures_in_our_own_manual_hold():
    result = dsv41sim.check(
        [ROOT / "README.md", *(ROOT / "docs").glob("*.md"), *ROOT.glob("notebooks/*.ipynb")]
    )
    result.assert_ok()
    assert result.counts["pass"] >= 15


def test_a_gpus_key_changes_the_claims_that_run_on_a_gpu(tmp_path):
    page = tmp_path / "post.md"
    step_ms = dsv41sim.estimate(tp=4, concurrency=64, role="decode").step_ms
    page.write_text(
        f"890 B {KV}\n\n"
        f'{step_ms:.1f} ms <!-- check: decode_step_time(tp=4, concurrency=64, role="decode") -->\n\n'
        f'{step_ms:.1f} ms <!-- check: estimate("step_ms", tp=4, concurrency=64, role="decode") -->\n\n'
        f"<!-- check: starts gpu=h200 -->\n```sh\n{SERVE} 8\n```\n"
    )

    def statuses(**overrides):
        return [claim.status for claim in dsv41sim.check(page, overrides=overrides).claims]

    assert statuses() == ["pass"] * 4
    assert statuses(hbm_gb_s=1000) == ["pass", "fail", "fail", "pass"]
    assert statuses(memory_mib=32768)[3] == "fail"
    page.write_text(f"890 B {KV}")
    with pytest.raises(InputError, match="hbm_gb_s"):
        statuses(hbm_gb_s="fast")
