"""Move an engine's pin to another release, and list what that release answers differently."""

import re
import sys
from collections import defaultdict
from typing import Any

from conformance import client
from conformance.scenarios import ENGINES, PAIRS, scenarios, typed_command
from conformance.starts import AMPLE_KV_BYTES
from conformance.unpack import PINS, unpack

Answers = dict[tuple[str, str], dict[str, Any]]  # by GPU and command


def _answer(engine: str, gpu: str, command: str) -> dict[str, Any]:
    try:
        answer = client.start(engine, gpu, command, AMPLE_KV_BYTES)
    except client.WitnessError as error:
        return {"outcome": f"the witness must be adapted: {str(error).splitlines()[-1]}"}
    if "refused" in answer:
        return {"outcome": "refused: " + re.sub(r" \(\S+\.py:\d+\)$", "", answer["refused"])}
    return answer | {"outcome": "starts"}


def _answers(engine: str) -> Answers:
    cases = [fields for pair in PAIRS if pair[0] == engine for fields in scenarios(*pair)]
    questions = [(fields["gpu"], typed_command(fields)) for fields in cases]
    answers = {question: _answer(engine, *question) for question in questions}
    client.stop()
    return answers


def changes(old: Answers, new: Answers) -> list[str]:
    """Each setting or outcome that changed, with how often and an example."""
    examples = defaultdict(list)
    for (gpu, command), before in old.items():
        after = new[gpu, command]
        for name in before.keys() & after.keys():
            if before[name] != after[name]:
                change = f"{before[name]} -> {after[name]}"
                if name == "outcome":
                    examples[change].append(f"{gpu}: {command}")
                else:
                    examples[name].append(f"{change} on {gpu}: {command}")
    return [
        f"{kind} ({len(each)} of {len(old)} scenarios)\n    {each[0]}"
        for kind, each in sorted(examples.items())
    ]


def main(words: list[str]) -> None:
    engine, _, release = " ".join(words).partition("==")
    if engine not in ENGINES or not re.fullmatch(r"[\w.]+", release):
        sys.exit(f"Name {' or '.join(ENGINES)} and a release, like vllm==0.37.0.")
    old = _answers(engine)
    unpack(words)
    print("\n".join(changes(old, _answers(engine))) or "No answer changed.")
    PINS.write_text(re.sub(rf"{engine}==\S+", words[0], PINS.read_text()))


if __name__ == "__main__":
    main(sys.argv[1:])
