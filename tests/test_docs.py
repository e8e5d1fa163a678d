import re
import shlex
import shutil
from pathlib import Path

import pytest

from tests.test_metrics import vllm_page

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
ONE_TURN = '{"timestamp": %d, "input_length": 1024, "output_length": 50, "hash_ids": [0, %d]}\n'
# The reader's own files, as the examples name them.
FILES = {
    "trace.jsonl": "".join(ONE_TURN % (300 * turn, 1 + turn) for turn in range(60)),
    "counts.csv": "layer,expert,count\n"
    + "".join(f"{i // 384},{i % 384},{i % 50}\n" for i in range(40 * 384)),
    "runs.csv": "input_tokens,concurrency,tpot_ms\n2000,1,1.9\n2000,16,4\n2000,128,12\n",
    "serve.sh": "vllm serve deepseek-ai/DeepSeek-V4.1-Flash -tp 4 --max-num-seqs 16",
    "before.prom": vllm_page(100, queue_s=5),
    "after.prom": vllm_page(900, queue_s=5, num_requests_waiting=30),
}
FILES["next_day.csv"] = FILES["counts.csv"]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", page.read_text(), re.DOTALL | re.MULTILINE)


def commands(page):
    """Without those that have tests of their own, and take long."""
    return re.findall(r"(?:^|^\$ |&& )dsv41sim (?!validate|measure)(.*)", page.read_text(), re.MULTILINE)


@pytest.mark.parametrize("page", list(filter(commands, PAGES)), ids=lambda page: page.name)
def test_commands_run(page, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "hardware").symlink_to(ROOT / "hardware")
    shutil.copytree(ROOT / "tests/data/configs/quant-beside", "path/to/checkpoint")
    for name, text in {**FILES, "claims.yaml": blocks(ROOT / "docs/claims.md", "yaml")[0]}.items():
        Path(name).write_text(text)
    for line in commands(page):
        typed, _, output = line.partition(" > ")
        run = cli(*shlex.split(typed, comments=True))
        assert run.exit_code == ("# exits 1" in line), f"{line}\n{run.output}"
        if output:
            Path(output).write_text(run.stdout)


def test_the_python_example_runs(capsys):
    exec(blocks(ROOT / "docs/questions.md", "python")[0], {})
    assert "serve" in capsys.readouterr().out


def test_the_readme_shows_what_its_command_prints(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    printed = cli(*shlex.split(commands(PAGES[0])[0])).stdout
    assert printed.startswith(blocks(PAGES[0], "text")[0].removesuffix("...\n"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
