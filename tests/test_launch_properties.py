import contextlib
import json
import shlex
from pathlib import Path

import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from dsv41sim.api.inputs import merged
from dsv41sim.errors import InputError

MODEL = "deepseek-ai/DeepSeek-V4.1-Flash"
SAMPLES = [path.read_text() for path in sorted((Path(__file__).parent / "data/launch").glob("*[!g]"))]
NOISE = [
    *"\"'`$\\{}()[]<>|&;#=:-*!~\n\t 0",
    "${",
    "$((",
    "<<E\n",
    "fi",
    "done",
    "--",
    "null",
    "\u2013",
    "1e999",
]


@st.composite
def launches(draw):
    """Scenario fields, and the image, program, flags and environment that give them."""
    tp, dp = draw(st.sampled_from([1, 2, 4, 8])), draw(st.sampled_from([1, 2, 4]))
    fields = {
        "engine": draw(st.sampled_from(["vllm", "sglang"])),
        "tp": tp,
        "dp": dp,
        "ep": draw(st.sampled_from([1, tp * dp])),
        "max_context": draw(st.integers(1000, 2**20)),
        "max_requests": draw(st.integers(1, 512)),
        "mem_fraction": draw(st.integers(50, 99)) / 100,
        "draft_tokens": draw(st.integers(1, 5)),
        "prefix_caching": draw(st.sampled_from([None, False])),
        "engram": draw(st.sampled_from(["host", "gpu"])),
    }
    on_host = fields["engram"] == "host"
    if fields["engine"] == "vllm":
        image, program, environment = "vllm/vllm-openai", ["vllm", "serve", MODEL], {}
        drafter = {"method": "dspark", "num_speculative_tokens": fields["draft_tokens"]}
        flags = {
            "--tensor-parallel-size": tp,
            "--data-parallel-size": dp,
            "--enable-expert-parallel": fields["ep"] > 1,
            "--max-model-len": fields["max_context"],
            "--max-num-seqs": fields["max_requests"],
            "--gpu-memory-utilization": fields["mem_fraction"],
            "--speculative-config": json.dumps(drafter),
            "--no-enable-prefix-caching": fields["prefix_caching"] is False,
            "--engram-config": json.dumps({"cpu_offload": on_host}),
        }
    else:
        image, program = "lmsysorg/sglang", ["python3", "-m", "sglang.launch_server", "--model-path", MODEL]
        environment = {"SGLANG_ENABLE_DSV41_ENGRAM_HOST_TABLE": str(int(on_host))}
        flags = {
            "--tp": tp * dp,
            "--attn-dp-size": dp,
            "--ep-size": fields["ep"],
            "--context-length": fields["max_context"],
            "--max-running-requests": fields["max_requests"] * dp,
            "--mem-fraction-static": fields["mem_fraction"],
            "--speculative-algorithm": "DSPARK",
            "--speculative-dspark-block-size": fields["draft_tokens"],
            "--disable-radix-cache": fields["prefix_caching"] is False,
        }
    pairs = draw(st.permutations([pair for pair in flags.items() if pair[1] is not False]))
    return fields, texts(image, program, pairs, environment)


def texts(image, program, pairs, environment):
    """A line, a script, a compose file and a manifest."""
    words = [str(word) for pair in pairs for word in pair if word is not True]
    assignments = [f"{name}={value}" for name, value in environment.items()]
    line = " ".join([*assignments, shlex.join([*program, *words])])

    script = ["#!/bin/bash", *(f"export {each}" for each in assignments), "ARGS=()"]
    values, arguments = dict(environment), []
    for index, (flag, value) in enumerate(pairs):
        if value is True:
            script.append(f'ON=yes; if [ "$ON" = yes ]; then ARGS+=({flag}); fi')
            arguments.append(flag)
            continue
        text = f"$(({value + index} - {index}))" if isinstance(value, int) else shlex.quote(str(value))
        script += [f"V{index}={text}", f'ARGS+=({flag} "${{V{index}:-unused}}")']
        values[f"V{index}"] = str(value)
        arguments.append(f"{flag}=$(V{index})")
    script += [f'{shlex.join(program)} \\\n  "${{ARGS[@]}}" &', "python bench.py --tensor-parallel-size 3"]

    service = {
        "image": image,
        "entrypoint": program,
        "command": shlex.join(words),
        "environment": assignments,
    }
    env = [{"name": name, "value": value} for name, value in values.items()]
    container = {"name": "server", "image": image, "command": program, "args": arguments, "env": env}
    manifest = {"kind": "Deployment", "spec": {"template": {"spec": {"containers": [container]}}}}
    return [line, "\n".join(script), yaml.safe_dump({"services": {"llm": service}}), yaml.safe_dump(manifest)]


@given(launches())
def test_four_ways_of_writing_a_deployment_read_alike(launch):
    fields, written = launch
    first, *others = (merged(None, {"command": text}) for text in written)
    assert {name: getattr(first, name) for name in fields} == fields
    assert others == [first] * 3


@settings(max_examples=300)
@given(st.sampled_from(SAMPLES) | launches().flatmap(lambda launch: st.sampled_from(launch[1])), st.randoms())
def test_a_damaged_file_is_answered_or_refused(text, random):
    for _ in range(random.randint(1, 4)):
        start = random.randint(0, len(text))
        text = text[:start] + random.choice(["", *NOISE]) + text[start + random.choice([0, 0, 1, 5, 40]) :]
    with contextlib.suppress(InputError):
        merged(None, {"command": text})
