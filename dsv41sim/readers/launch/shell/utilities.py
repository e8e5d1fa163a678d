"""What the few programs that scripts build values with would print."""

import posixpath
import re

from dsv41sim.readers.launch.server import Place
from dsv41sim.readers.launch.shell.arithmetic import INTEGER, operate
from dsv41sim.readers.launch.shell.expansion import counted
from dsv41sim.readers.launch.unknown import is_unknown, unknowable


def printed(words: list[str], given: str | None, place: Place) -> str | None:
    """The output of a command whose input is `given`; None for a program that is not known here."""
    match words:
        case ["echo", "-n" | "-e", *rest] | ["echo", *rest]:
            return " ".join(rest) + "\n"
        case ["printf", form, *rest] if form != "-v":
            return formatted(form, rest)
        case ["cat"] | ["cat", "-"] | ["tee", *_] | ["envsubst"] if given is not None:
            return given
        case ["cat", path]:
            return place.read(path) or unknowable("cat")
        case ["tr", ",", "\\n" | " " as blank] if given is not None:
            return given.replace(",", blank.replace("\\n", "\n"))
        case ["wc", "-l" | "-w" as unit] if given is not None:
            size = given.count("\n") if unit == "-l" else len(given.split())
            return unknowable(given) if is_unknown(given) else str(size)
        case ["awk", "-F,", "{print NF}"] if given is not None:
            return unknowable(given) if is_unknown(given) else str(given.count(",") + 1)
        case ["pwd"]:
            return "."
        case ["cd", *_]:
            return ""
        case ["dirname" | "basename" | "realpath", *_, path] if not is_unknown(path):
            folder, name = posixpath.split(path.rstrip("/"))
            return {"dirname": folder or ".", "basename": name, "realpath": path}[words[0]]
        case ["expr", left, sign, right]:
            return operate(left, sign, right)
        case ["seq", *ends] if 0 < len(ends) < 4 and all(map(INTEGER.fullmatch, ends)):
            first, step = int(ends[0]) if ends[1:] else 1, int(ends[1]) if ends[2:] else 1
            return "\n".join(counted(first, int(ends[-1]), step))
    return None


def formatted(form: str, values: list[str]) -> str:
    """`printf`, which uses its format again while values are left."""
    chunks = re.split(r"%[sdq]", form.replace("\\n", "\n"))
    slots = len(chunks) - 1
    if not slots or len(form) * len(values) > 10**6:
        return chunks[0] if not slots else unknowable("printf")
    rows = [values[start : start + slots] for start in range(0, len(values), slots)]
    return "".join(chunk + value for row in rows for chunk, value in zip(chunks, [*row, ""], strict=False))
