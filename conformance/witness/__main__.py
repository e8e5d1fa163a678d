"""Answer pickled questions on standard input, until it closes."""

import gc
import importlib
import os
import pickle
import sys
import traceback
from contextlib import redirect_stderr
from io import StringIO
from typing import Any

from pydantic import ValidationError

from conformance.witness import pretend


def _refusal(error: BaseException, engine: str, printed: str) -> str | None:
    """The engine's words if it raised this on purpose. Any other error is a fault of the pretence."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    if isinstance(error, SystemExit):
        return printed.strip().splitlines()[-1]
    if isinstance(error, ValidationError):
        return "; ".join(each["msg"] for each in error.errors())
    _, inside, path = frame.filename.partition(f"site-packages/{engine}/")
    deliberate = (frame.line or "").startswith(("raise ", "assert ")) and "MagicMock" not in str(error)
    if inside and deliberate and not isinstance(error, ImportError | AttributeError | OSError):
        return f"{str(error) or frame.line} ({engine}/{path}:{frame.lineno})"
    return None


def _answer(engine: str, question: str, arguments: tuple[Any, ...]) -> dict[str, Any]:
    module, function = question.split(".")
    ask = getattr(importlib.import_module(f"conformance.witness.{engine}_{module}"), function)
    printed = StringIO()
    try:
        with redirect_stderr(printed):
            return ask(*arguments)
    except (Exception, SystemExit) as error:
        refusal = _refusal(error, engine, printed.getvalue())
        return {"refused": refusal} if refusal else {"crashed": traceback.format_exc()}


def main(engine: str) -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # the engines print
    gc.set_threshold(200_000)  # collections would take a third of the time
    pretend.install_gpu()
    while sys.stdin.buffer.peek(1):
        pickle.dump(_answer(engine, *pickle.load(sys.stdin.buffer)), answers)
        answers.flush()
    os._exit(0)  # the engines' exit handlers expect a GPU


main(sys.argv[1])
