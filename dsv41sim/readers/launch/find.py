"""Tell what kind of text a launch file is, and find its servers."""

import re
import textwrap

from dsv41sim.engines.base import Engine
from dsv41sim.engines.registry import all_engines
from dsv41sim.errors import InputError
from dsv41sim.readers.launch.docker import in_compose, in_dockerfile, in_unit
from dsv41sim.readers.launch.documents import load_documents, mapping, word
from dsv41sim.readers.launch.flags import arguments_of, call_values
from dsv41sim.readers.launch.manifests import in_manifests
from dsv41sim.readers.launch.programs import run_container, run_script
from dsv41sim.readers.launch.server import FoundServer, Place
from dsv41sim.readers.launch.shell.commands import Shell

_PASTED = str.maketrans(
    dict.fromkeys("\u201c\u201d\u201e", '"')
    | dict.fromkeys("\u2018\u2019", "'")
    | dict.fromkeys("\xa0\u202f\u2009\u3000", " ")
    | dict.fromkeys("\u2010\u2011", "-")
    | dict.fromkeys("\u200b\u2060\ufeff\0", "")
)
_FENCE = re.compile(r"(?m)^[ \t]*(?:```|~~~).*\n?")
_PROMPT = re.compile(r"(?m)^(\(\w+\) )?([\w.-]{1,40}@\S{1,200}[$#] |\$ |!(?=\w))|(?<=\\\n)> (?= *-)")
_DOCKERFILE = re.compile(r"(FROM|from|ARG|ENV|CMD|ENTRYPOINT)\s(?!.*\bimport\b)")
_SHELL_LINE = re.compile(r"(?m)^[A-Za-z][\w./-]*(=| [\w-]+ )")
_YAML = re.compile(
    r"""---|%YAML|- |["']?[\w./-]+["']? ?:(\s|$)|\[\s*("[^"$]*"|'[^'$]*')\s*,|\[?\s*\{\s*["{]"""
)


def find_servers(text: str, place: Place) -> list[FoundServer]:
    """An unknown program that takes an engine's flags counts only where nothing else is found."""
    try:
        servers = _in_text(_cleaned(text), place)
        for written in () if servers else list(place.written.values()):
            if _YAML.match(_start(written)) or written.startswith("#!"):
                servers += _in_text(written, place)
    except RecursionError:
        raise InputError(
            "The launch file nests or calls itself too deeply. Give the server's command."
        ) from None
    running = [server for server in servers if server.place.copies] or servers
    return [server for server in running if not server.guessed] or running


def _cleaned(text: str) -> str:
    """Undo what web pages, word processors and terminals do to a command."""
    text = re.sub(r"\r\n?", "\n", text.translate(_PASTED))
    text = re.sub(r"(?<![\w-])-?[\u2012-\u2015\u2212]{1,2}-?(?=[A-Za-z])", "--", text)
    text = re.sub(r"(?<=\w)[\u2012\u2013\u2212](?=\w)", "-", text)
    text = re.sub(r"\\[ \t]+(#.*)?$", r"\\", text, flags=re.MULTILINE)
    text = re.sub(r"`#[^`\n]{0,200}`", "", text)
    text = re.sub(r"(?<= )[`^] ?(?=\n)", r"\\", text)  # PowerShell's and cmd's continuations
    return _PROMPT.sub("", text)


def _start(text: str) -> str:
    return re.sub(r"(?m)^[ \t]*#.*", "", text).lstrip()


def _in_text(text: str, place: Place) -> list[FoundServer]:
    if len(blocks := _FENCE.split(text)) > 1 and not text.startswith("#!"):
        return _in_blocks([textwrap.dedent(block) for block in blocks[1::2]], place)
    start = _start(text)
    if _DOCKERFILE.match(start):
        return in_dockerfile(text, place)
    if re.search(r"(?m)^ExecStart=", text) and start.startswith("["):
        return in_unit(text, place)
    if _YAML.match(start) and not _SHELL_LINE.search(start):  # a title above a command is no key
        return _in_yaml(text, place)
    for engine in (each for each in all_engines() if not each.has_server and " serve " not in start):
        if re.search(rf"(?m)^[ \t]*(\w+ ?= ?)?{engine.launch.syntax.program}\(", start):
            return _in_python(text, engine, place)
    if start.startswith("-"):
        text = f"server {start}"
    return run_script(text.strip().strip("`") if start.startswith("`") else text, place)


def _in_blocks(blocks: list[str], place: Place) -> list[FoundServer]:
    """A page's shell blocks are one script, since an earlier one may set variables."""
    documents = [each for each in blocks if _DOCKERFILE.match(_start(each)) or _YAML.match(_start(each))]
    servers = _in_text("\n".join(each for each in blocks if each not in documents), place)
    return servers + [server for block in documents for server in _in_text(block, place)]


def _in_yaml(text: str, place: Place) -> list[FoundServer]:
    servers, others = [], []
    for document in load_documents(text):
        if mapping(document, "services") and "kind" not in document:
            servers += in_compose(document, place)
        elif isinstance(document, list) and not any(isinstance(item, dict) for item in document):
            servers += run_container(None, [word(item) for item in document], place)
        else:
            others.append(document)
    return servers + in_manifests(others, place)


def _in_python(text: str, engine: Engine, place: Place) -> list[FoundServer]:
    """An engine with no server of its own is started by `export` lines and a call."""
    program = engine.launch.syntax.program
    call = re.search(rf"(?s)\b{program}\(.*", text[: text.rfind(")") + 1])
    if call is None or engine.name not in text.lower():
        raise InputError(f"Only {engine.title}'s {program}(...) call is read. Give a server's command.")
    shell = Shell(place, lambda *_: [])
    shell.run_text("\n".join(re.findall(r"(?m)^(?:export |[A-Z_]+=).*", text[: call.start()])))
    environment = {name: value for name, value in shell.variables.items() if isinstance(value, str)}
    return [FoundServer(engine.name, arguments_of(call_values(call[0])), place.with_environment(environment))]
