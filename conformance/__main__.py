"""One scenario on both sides: python -m conformance engine=vllm gpu=h200 tp=8 draft_tokens=5"""

import sys

import yaml

from conformance.starts import CHECKS, Start


def main(words: list[str]) -> int:
    start = Start({name: yaml.safe_load(value) for name, value in (word.split("=", 1) for word in words)})
    print(start.command)
    print("We:", start.refusal or start.fit.reason or "it starts")
    print("The engine:", yaml.safe_dump(start.engine, sort_keys=False, width=200), sep="\n")
    found = [text for check in CHECKS for text in check(start)]
    print("\n".join(found) or "No disagreement.")
    return int(bool(found))


sys.exit(main(sys.argv[1:]))
