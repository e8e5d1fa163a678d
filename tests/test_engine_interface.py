"""An engine is one package and one YAML file, and nothing else knows it by name."""

import ast
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from dsv41sim.engines.base import Engine
from dsv41sim.engines.registry import engine_versions, load_engine
from dsv41sim.spec.presets import engine_names

ROOT = Path(__file__).resolve().parents[1]
TOY = ROOT / "tests/toy_engine"
NAMED_ON_PURPOSE = {
    "engines/registry.py",  # the default engine
    "readers/benchmarks/bench_serve.py",  # the engine whose own tool writes that file format
}

ASK_THE_TOY = """
import json, dsv41sim
server = {"engine": "toy", "gpu": "b200", "tp": 4}
traffic = {"input_tokens": 2000, "output_tokens": 100, "concurrency": 16}
fit = dsv41sim.fit(**server, max_requests=24)
print(json.dumps({
    "fit": fit.to_dict(),
    "read back": dsv41sim.fit(gpu="b200", command=fit.command).to_dict(),
    "estimate": dsv41sim.estimate(**server, **traffic).to_dict(),
    "simulate": dsv41sim.simulate(**server, **traffic, requests=200).to_dict(),
    "plan": dsv41sim.plan(engine="toy", gpu="b200", max_tpot_ms=50, top=1, **traffic).to_dict(),
}))
"""


def engines_named_in(source):
    """Engines whose names stand as whole strings in the code, or whose packages it imports."""
    names = {spelling: name for name in engine_names() for spelling in (name, load_engine(name).title)}
    found = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Constant) and node.value in names:
            found.add(names[node.value])
        elif isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                found |= names.keys() & f"{getattr(node, 'module', '')}.{alias.name}".split(".")
    return found


@pytest.mark.parametrize(
    "source",
    [
        'x = engine.name == "vllm"',
        'x = {"vLLM": 1}[title]',
        "from dsv41sim.engines.vllm.kv_pool import block_pool",
    ],
)
def test_a_branch_on_a_name_is_found(source):
    assert engines_named_in(source) == {"vllm"}


def test_only_its_own_package_names_an_engine():
    named = {}
    for path in (ROOT / "dsv41sim").rglob("*.py"):
        name = path.relative_to(ROOT / "dsv41sim").as_posix()
        own = {path.parent.name} if name.startswith("engines/") else set()
        if others := engines_named_in(path.read_text(encoding="utf-8")) - own:
            named[name] = others
    assert named.keys() <= NAMED_ON_PURPOSE


@pytest.mark.parametrize("name", engine_names())
def test_every_release_loads(name):
    assert [load_engine(name, version).version for version in engine_versions(name)] == engine_versions(name)


def test_an_engine_that_leaves_out_a_rule_cannot_be_built():
    class Unfinished(Engine):
        pass

    with pytest.raises(TypeError, match="abstract"):
        Unfinished()


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    """Answers from a copy of the project that has gained the toy engine's package and YAML file."""
    project = tmp_path_factory.mktemp("project")
    for folder in ("dsv41sim", "hardware", "models", "workloads"):
        shutil.copytree(ROOT / folder, project / folder)
    shutil.copytree(TOY / "toy", project / "dsv41sim/engines/toy")
    shutil.copy(TOY / "toy.yaml", project / "hardware/engines")
    run = subprocess.run([sys.executable, "-c", ASK_THE_TOY], cwd=project, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    return json.loads(run.stdout)


def test_a_new_engine_fits_by_its_own_rules(toy):
    assert toy["fit"]["fits"]
    assert toy["fit"]["kv_bytes_per_position"] == 890
    assert toy["fit"]["kv_tokens"] == toy["fit"]["kv_bytes"] // 89_000 * 100


def test_a_new_engines_command_reads_back(toy):
    assert toy["fit"]["command"].startswith("toy serve ")
    assert "--requests 24" in toy["fit"]["command"]
    assert toy["read back"]["scenario"] == toy["fit"]["scenario"]


def test_a_new_engine_is_timed_replayed_and_planned(toy):
    assert toy["simulate"]["output_tok_s"] == pytest.approx(toy["estimate"]["output_tok_s"], rel=0.25)
    assert any("toy serve " in command for command in toy["plan"]["options"][0]["commands"])
