import json
from pathlib import Path

import pytest

import dsv41sim
from dsv41sim.api.inputs import launched_pools, merged
from dsv41sim.errors import InputError
from dsv41sim.readers.launch.command import parse_command
from dsv41sim.readers.launch.log import read_log
from dsv41sim.spec.scenario import Scenario

DATA = Path(__file__).parent / "data/launch"
GIB = 2**30
MODEL = "deepseek-ai/DeepSeek-V4.1-Flash"
SERVE = f"vllm serve {MODEL}"


def assert_reads(command, expected, **given):
    scenario = merged(None, {"command": command, **given})
    assert {name: getattr(scenario, name) for name in expected} == expected


@pytest.mark.parametrize(
    ("name", "expected"),
    {
        "kubernetes-args.yaml": {"tp": 4, "ep": 4},
        "flag-map.yaml": {"tp": 4, "max_requests": 32, "engine_version": "0.34.0"},
        "compose.yaml": {"tp": 8, "max_context": 65536},
        "array.sh": {"tp": 4, "max_requests": 64},
        "flags-in-a-variable.sh": {"tp": 8, "max_context": 65536},
        "pasted-dash.sh": {"tp": 8, "max_context": 65536},
        "later-lines.sh": {"tp": 8, "max_context": 65536},
        "pruned-name.sh": {"pp": 4, "overrides": {"n_routed_experts": 272}},
        "serve-config.yaml": {"engine": "vllm", "tp": 8, "prefix_caching": False, "draft_tokens": 3},
        "compose-replicas.yaml": {"ep": 4, "n_gpus": 12, "engram": "host", "engine_version": "0.5.22"},
        "leader-worker-set.yaml": {"dp": 16, "n_gpus": 48, "gpu": "h200", "max_context": 200_000},
        "helm-values.yaml": {"ep": 4, "n_gpus": 8, "max_requests": 32, "prefix_caching": False},
    }.items(),
)
def test_a_file_reads_alike_by_path_as_text_and_as_windows_saves_it(name, expected):
    text = (DATA / name).read_text()
    for command in (DATA / name, str(DATA / name), text, "\ufeff" + text.replace("\n", "\r\n")):
        assert_reads(command, expected)


def test_files_beside_a_launch_file_are_followed():
    expected = {"tp": 4, "dp": 2, "ep": 8, "draft_tokens": 5, "max_context": 262144, "n_gpus": None}
    assert_reads(DATA / "cluster.sbatch", expected)
    assert_reads(DATA / "server.Dockerfile", {"tp": 4, "max_requests": 48, "max_context": 131072})


def test_a_script_takes_variables_and_arguments(monkeypatch):
    monkeypatch.chdir(DATA)
    assert_reads("GPUS=16 sbatch cluster.sbatch", {"dp": 4})
    assert_reads("./cluster.sbatch --gpus 4", {"dp": 1, "ep": 1})


@pytest.mark.parametrize(
    "text",
    [
        f"A='-tp'; A+=' 4'; {SERVE} $A",
        f"N=$(( (2 + 14) / 2 ** 2 )); {SERVE} -tp $N",
        f"N=2; let N*=2; {SERVE} -tp $N",
        f': "${{TP:=4}}"; exec env -u X A=1 nohup sudo -E {SERVE} -tp "$TP" >log 2>&1',
        f'TP=$1; {SERVE} -tp "${{TP:-4}}" "$@"',
        f'if [ -z "$TP" ]; then TP=4; fi; {SERVE} -tp $TP',
        f"G=b200; case $G in h*) T=8;; b200|b300) T=4;; *) exit 1;; esac; {SERVE} -tp $T",
        f"G=b; if [ $G = a -o $G = c ]; then T=8; elif [[ $G == b* && $G ]]; then T=4; fi; {SERVE} -tp $T",
        f"D=0,1,2,3; IFS=, read -ra G <<< $D; {SERVE} -tp ${{#G[@]}}",
        f"X=tp4-run; X=${{X#tp}}; {SERVE} -tp ${{X%%-*}}",
        f'CMD="{SERVE}"; CMD="$CMD -tp 4"; echo "$CMD -tp 2"; eval "$CMD"',
        f'CMD=({SERVE} -tp 4); printf "%q " "${{CMD[@]}}" | tee cmd.txt; "${{CMD[@]}}" &',
        f"size() {{ echo 4; }}; main() {{ {SERVE} -tp $(size); }}; main",
        f"for c in 1 2 3; do {SERVE} -tp 4 & sleep 9; kill $!; done",
        f"cat > c.yaml <<E\nmodel: {MODEL}\ntensor_parallel_size: 4\nE\nvllm serve --config c.yaml",
        f"bash <<'E'\nT=4\n{SERVE} -tp $T\nE",
        f"ssh node 'cd /srv && {SERVE} -tp 4'",
        f'tmux new -d -s llm "{SERVE} -tp 4"',
        f"export T=4; docker run --rm -it -e T --entrypoint bash img -c '{SERVE} -tp $T'",
        f"sudo docker run $DOCKER_OPTS -v a:/b -p8000:8000 --ipc=host vllm/vllm-openai {MODEL} -tp 4",
        f"# {SERVE} -tp 8\n{SERVE} > log -tp 4",
        f"{SERVE} \\\n  # the layout\n  -tp 4",
        f"{SERVE} \\  # the model\n  -tp 4",
        f"{SERVE} \u2014tensor\u2011parallel\u2011size\xa0\u201c4\u201d",
        f"{SERVE} \u2013tp 4",
        f"{SERVE} -tensor-parallel-size 4",
        f"Command:\n{SERVE} -tp 4",
        f"(venv) me@host:~$ {SERVE} `\n  -tp 4",
        f"{SERVE} \\\n  --port 1 `# ours` \\\n  -tp 4",
        f"TP=4 {SERVE} -tp $TP",
        f'[ "$DEBUG" = 1 ] && A=--enable-log-requests\n{SERVE} -tp 4 $A',
        f"{SERVE} -tp 4 -sc '{{\"method\":'\\\n'\"dspark\"}}'",
        f"$ {SERVE} \\\n> -tp 4",
        f"`{SERVE} -tp 4`",
        "vllm serve <model> -tp 4 --port <port>",
        f"Don't forget:\n```bash\nexport T=4\n```\nThen (as root):\n```\n{SERVE} -tp $T\n```\nThat's all.",
        f"{SERVE} -tp 4 --nnodes 2 --node-rank 0\n{SERVE} -tp 4 --nnodes 2 --node-rank 1 --headless",
        f'FROM vllm/vllm-openai\nCMD ["--model", "{MODEL}", \\\n "-tp", "4"]',
        f"[Service]\nEnvironment=T=4\nExecStart=/opt/bin/{SERVE} \\\n  -tp ${{T}}",
        f'["vllm", "serve", "{MODEL}", "-tp", 4]',
        '{"tensor_parallel_size": 4, "max_num_seqs": 8}',
        "kubectl apply -f - <<E\nkind: Pod\nspec:\n  containers:\n  - command: [vllm, serve, -tp, '4']\nE",
        f"if [ -f /x ]; then {SERVE} -tp 4 --port 1; else {SERVE} -tp 4 --port 2; fi",
        f"{SERVE} -tp 4 $EXTRA_ARGS --port $PORT --served-model-name $NAME",
    ],
)
def test_one_server_however_it_is_written(text):
    assert_reads(text, {"engine": "vllm", "model": "deepseek-v4.1-flash", "tp": 4, "n_gpus": None})


@pytest.mark.parametrize(
    ("text", "given", "expected"),
    [
        (DATA / "compose-own-image.yaml", {"engine": "vllm"}, {"model": "deepseek-v4-flash", "tp": 4}),
        (DATA / "launch-day-image.sh", {"engine_version": "0.29.1"}, {"tp": 8, "mem_fraction": 0.91}),
        (f"{SERVE} -tp $TP --enable-expert-parallel", {"tp": 4}, {"ep": 4}),
        (f"{SERVE} -tp $(nvidia-smi -L | wc -l)", {"tp": 4}, {}),
        (f"{SERVE} -tp $((N / 2))", {"tp": 4}, {}),
        (f"{SERVE} -tp ${{TP:?}}", {"tp": 4}, {}),
        (f"{SERVE} ${{TP:+-tp $TP}}", {"tp": 4}, {}),
        (f"source absent.env; {SERVE} -tp ${{TP:-1}}", {"tp": 4}, {}),
        (f"{SERVE} -tp4", {"tp": 4}, {}),
        (f"{SERVE} --port 1--tensor-parallel-size 4", {"tp": 4}, {}),
        (f"{SERVE} -tp 4 --spec-method ngram", {"draft_tokens": 0}, {}),
        (f"for h in $(cat hosts); do ssh $h {SERVE} -tp 4 & done", {"n_gpus": 8}, {}),
        (f"{SERVE} -tp 4 &\nvllm serve /models/embedder", {"server": "1"}, {"tp": 4}),
        (f"{SERVE} $PARALLEL", {"tp": 4}, {}),
        (f'{SERVE} --trust-remote-code "${{LAYOUT[@]}}"', {"tp": 4}, {}),
        (f'{SERVE} "$@"', {"tp": 4}, {}),
        (f"{SERVE} --config /etc/absent.yaml", {"tp": 4}, {}),
        (f"{SERVE} --tensor-paralel-size 4", {"tp": 4}, {}),
        (f"{SERVE} tensor-parallel-size 4", {"tp": 4}, {}),
        (f"{SERVE} -tp 4 --max-model-len $LEN", {"max_context": 9000}, {"tp": 4}),
        (f'if [ "$EP" = 1 ]; then A=(-ep); fi; {SERVE} -tp 4 "${{A[@]}}"', {"ep": 4}, {"tp": 4}),
        (f'if [ "$G" = h200 ]; then T=8; else T=4; fi; {SERVE} -tp $T', {"tp": 4}, {}),
        (f"""{SERVE} -tp 4 -sc '{{"num_speculative_tokens":'$N'}}'""", {"draft_tokens": 2}, {"tp": 4}),
        ("sglang serve --tp $TP --ep-size $TP", {"tp": 4}, {"ep": 4}),
        (
            "sglang serve --tp 8 --attn-dp-size $N --max-running-requests 64",
            {"dp": 4},
            {"tp": 2, "max_requests": 16},
        ),
        ("vllm serve /models/DeepSeek-V4.1-Flash-AWQ -tp 4", {"model": "v4.1"}, {"tp": 4}),
        ("vllm serve /models/Qwen3-32B -tp 4", {"model": "v4.1"}, {"tp": 4}),
        ("docker run -v /w/v4.1-flash-gptq:/model vllm/vllm-openai /model -tp 4", {"model": "v4.1"}, {}),
        ("vllm serve /model -q awq -tp 4", {"model": "v4.1"}, {"tp": 4}),
        ("python serve.py --tensor-parallel-size 4", {"engine": "vllm"}, {"tp": 4}),
        ("tensor-parallel-size: 4", {"engine": "sglang"}, {"tp": 4}),
        (f"{SERVE} -tp 4 &\n{SERVE} -tp 8", {"server": "2"}, {"tp": 8}),
        (DATA / "dynamo.yaml", {"server": "prefill"}, {"tp": 4, "n_gpus": 8, "role": "prefill"}),
    ],
)
def test_what_is_unread_is_asked_for_and_then_answered(text, given, expected):
    (name,) = given
    with pytest.raises(InputError, match=f"(Give|with) --{name.replace('_', '-')}\\b"):
        dsv41sim.fit(command=text)
    assert_reads(text, expected | {key: given[key] for key in given if key != "server"}, **given)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("dynamo.yaml", {"prefill": (4, 1, 8), "decode": (1, 8, None)}),
        ("llm-d-values.yaml", {"prefill": (4, 1, 12), "decode": (8, 1, None)}),
    ],
)
def test_split_deployments_give_their_pools(name, expected):
    pools = launched_pools(None, {"command": DATA / name})
    assert {pool.role: (pool.tp, pool.dp, pool.n_gpus) for pool in pools} == expected
    assert launched_pools(None, {"command": DATA / "compose.yaml"}) == []


def test_simulate_replays_a_files_pools():
    result = dsv41sim.simulate(command=DATA / "dynamo.yaml", concurrency=4, requests=8)
    assert "prefill" in str(result) and "decode" in str(result)


def test_another_engine_does_not_take_the_images_release():
    assert_reads(DATA / "compose.yaml", {"tp": 8, "engine_version": None}, engine="sglang")


def test_a_pinned_install_names_the_release():
    assert_reads(f"pip install -U 'vllm[audio]==0.30.0'\n{SERVE} -tp 4", {"engine_version": "0.30.0"})


def test_servers_side_by_side_are_replicas():
    script = f"for i in {{0..2}}; do CUDA_VISIBLE_DEVICES=$i {SERVE} -tp 2 --port $((8000 + i)) & done; wait"
    assert_reads(script, {"tp": 2, "n_gpus": 6})


def test_only_exported_variables_reach_the_engine():
    variable = "SGLANG_ENABLE_DSV41_ENGRAM_HOST_TABLE=1"
    assert_reads(f"{variable}\nsglang serve --tp 4", {"engram": None})
    assert_reads(f"set -a\n{variable}\nsglang serve --tp 4", {"engram": "host"})
    assert_reads(f"{variable} docker run lmsysorg/sglang sglang serve --tp 4", {"engram": None})


@pytest.mark.parametrize(
    "text",
    [
        "f() { f; }; f",
        "A=xx; while true; do A=$A$A; done",
        "for a in {1..200}; do for b in {1..200}; do for c in {1..200}; do :; done; done; done",
        "echo " + "$(" * 3000 + ")" * 3000,
        "a: &a [x, x]\n"
        + "".join(f"{b}: &{b} [{f'*{a},' * 9}]\n" for a, b in zip("abcdefg", "bcdefgh", strict=True)),
    ],
    ids=["recursion", "growth", "loops", "nesting", "aliases"],
)
def test_endless_files_are_refused(text):
    with pytest.raises(InputError, match=r"deeply|past|steps"):
        parse_command(text)


def test_secrets_are_not_echoed(cli):
    for text in (
        f"HF_TOKEN=sesame {SERVE} -tp 4 --api-key sesame --hf-token=sesame --new-flag sesame",
        "services:\n  a:\n    environment: [KEY=sesame\n",
        f"{SERVE} --api-key 'sesame",
    ):
        result = cli("fit", "--command", text, "--json")
        assert "sesame" not in result.stdout + result.stderr


def test_a_builds_name_sizes_its_engram():
    assert dsv41sim.fit(command=DATA / "nvfp4-name.sh").host_bytes / GIB == pytest.approx(97.3, abs=0.05)


def test_a_token_cap_binds():
    assert dsv41sim.fit(command=DATA / "token-cap.sh", gpu="rtx-pro-6000").kv_tokens == 4_199_936


@pytest.mark.parametrize(
    "command", [DATA / "prefix-caching-off.sh", "sglang serve --tp 8 --disable-radix-cache"]
)
def test_without_prefix_caching_nothing_hits(command):
    load = {"command": command, "input_tokens": 64_000, "output_tokens": 100, "concurrency": 4}
    assert dsv41sim.estimate(cached_tokens=60_000, **load).ttft_ms == dsv41sim.estimate(**load).ttft_ms


def test_a_log_of_a_server_that_offloads_weights():
    result = dsv41sim.fit(log=DATA / "weight-offload.log")
    assert (result.fits, result.scenario.gpu, result.scenario.cpu_offload_gb) == (True, "gb300", 60)
    assert result.weights_bytes / GIB == pytest.approx(226.77, rel=0.01)


def test_a_whole_sglang_log():
    assert dsv41sim.fit(gpu="b200", log=DATA / "sglang-1.0.1-whole.log").scenario.draft_tokens == 5


def test_a_log_is_an_input_of_every_command_and_is_saved(cli, tmp_path):
    log, saved = DATA / "logged-tokens.log", tmp_path / "s.yaml"
    assert cli("fit", "--log", log, "--save", saved).exit_code == 0
    scenario = Scenario.load(saved)
    assert (scenario.gpu, scenario.tp, scenario.ep, scenario.draft_tokens) == ("b300", 8, 8, 5)
    direct, stored = (
        cli("estimate", *source, "--json") for source in (["--log", log], ["--scenario", saved])
    )
    assert json.loads(direct.stdout)["ttft_ms"] == json.loads(stored.stdout)["ttft_ms"]
    assert dsv41sim.fit(log=log, tp=4).scenario.ep == 4


def test_the_budget_after_warm_up_is_final_and_shared_tables_count_once(tmp_path):
    table = (
        "INFO Engram table offloaded to pinned host memory: 9 rows x 256, 47.00 GiB shared across DP replicas"
    )
    (tmp_path / "server.log").write_text(
        "INFO non-default args: {'tensor_parallel_size': 2, 'data_parallel_size': 2}\n"
        + f"{table} via cuMem\n" * 8
        + "INFO Available KV cache memory: 80.00 GiB\n"
        "INFO Memory after warmup: 90.0 GiB free, 1.0 GiB committed to the KV cache, 5.0 GiB kept for "
        "transient activations (4.0 GiB allocated at peak, 5.0 GiB of torch reservation growth); 600000 KV "
        "cache blocks (85.0 GiB) fit within the requested 178.0 GiB. Torch may reserve up to 90.0 GiB.\n"
    )
    assert read_log(tmp_path / "server.log").figures == {"kv_bytes": 85 * GIB, "host_bytes": 188 * GIB}


def test_the_logged_tokens_overrule_an_earlier_budget():
    result = dsv41sim.fit(log=DATA / "logged-tokens.log")
    assert result.logged_kv_tokens == 127_409_364
    assert result.kv_bytes / GIB == pytest.approx(194.36, abs=0.01)


def test_a_log_without_its_arguments_needs_the_layout(tmp_path):
    (tmp_path / "tail.log").write_text("INFO Available KV cache memory: 80.00 GiB\n")
    with pytest.raises(InputError, match="--tp"):
        dsv41sim.fit(log=tmp_path / "tail.log")
    assert dsv41sim.fit(log=tmp_path / "tail.log", tp=4).kv_bytes == 80 * GIB
