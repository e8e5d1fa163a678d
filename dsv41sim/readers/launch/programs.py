"""Find the server behind a command's wrappers: `env`, `sudo`, `srun`, `docker run`, `bash -c` and others."""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from dsv41sim.engines.launch import Syntax
from dsv41sim.engines.registry import all_engines
from dsv41sim.readers.launch.machines import with_slurm_job
from dsv41sim.readers.launch.server import FoundServer, Place
from dsv41sim.readers.launch.shell.commands import Shell
from dsv41sim.readers.launch.unknown import is_unknown, unset

_SHELLS = ("sh", "bash", "zsh", "dash", "ash")
_TAKE_SCRIPTS = ("ssh", "tmux", "screen", "su", "sbatch", "pdsh")
_ONLY_MENTION = ("pkill", "pgrep", "grep", "which", "type", "pip", "pip3", "logger", "kill", "killall", "man")
_CONTAINER_TOOLS = ("docker", "podman", "nerdctl", "nvidia-docker")
# Every other option of `docker run` takes a value.
_SWITCHES = re.compile(
    r"-[ditPq]+|--(rm|detach|interactive|tty|init|privileged|read-only|publish-all|no-healthcheck"
    r"|oom-kill-disable|quiet|sig-proxy|replace)"
)
_PROGRAM = re.compile(r"(ba|z|da|a)?sh|python[\d.]*|sleep|tail|ray|hf|huggingface-cli|.*\.(sh|py)")
_ASSIGNMENT = re.compile(r"(?s)([A-Za-z_]\w*)=(.*)")


@cache
def setting_names() -> frozenset[str]:
    """The flags that mark a list or a mapping as a server's."""
    flags = [flag for engine in all_engines() for flag in engine.flags if flag.field != "model"]
    spellings = {each.partition(".")[0] for flag in flags for each in (flag.name, *flag.aliases)}
    return frozenset(each for each in spellings if each.startswith("-") and len(each) > 2) - {"--nnodes"}


@cache
def _syntaxes() -> list[tuple[str, Syntax]]:
    return [(engine.name, engine.launch.syntax) for engine in all_engines()]


def engine_of_image(image: str) -> str | None:
    """The engine whose makers publish this image."""
    repository = re.sub(r"(:[^/]*|@.*)$", "", image)
    return next((name for name, syntax in _syntaxes() if re.search(syntax.images, repository)), None)


def run_script(text: str, place: Place, arguments: Sequence[str] = ()) -> list[FoundServer]:
    shell = Shell(with_slurm_job(text, place), started_by, arguments)
    shell.run_text(text)
    return shell.servers


def run_container(entrypoint: list[str] | None, arguments: list[str], place: Place) -> list[FoundServer]:
    """`entrypoint` is None where the image's own is kept."""
    found = started_by([*(entrypoint or []), *arguments], place, None)
    if entrypoint is None and all(server.guessed for server in found):
        engine = engine_of_image(place.image)
        is_program = _PROGRAM.fullmatch(posixpath.basename("".join(arguments[:1])))
        if arguments and not is_program and (engine or has_settings(arguments)):
            found = [FoundServer(engine, arguments, place)]
    return [replace(server, beside_others=True) if len(found) == 1 else server for server in found]


def started_by(words: list[str], place: Place, given: str | None) -> list[FoundServer]:
    """The servers that a command starts. `given` is its input."""
    place.budget.spend(len(words) // 4)
    if not words or words[0] in _ONLY_MENTION or "--help" in words:
        return []
    for index, word in enumerate(words):
        name, following = posixpath.basename(word), words[index + 1 : index + 2]
        if assignment := _ASSIGNMENT.fullmatch(word):
            place = place.with_environment({assignment[1]: assignment[2]})
        elif word.startswith(("--export=", "--container-image=")):
            place = _slurm_option(word, place)
        elif word.startswith("docker://"):  # Apptainer's and Enroot's name for an image
            place = replace(place, image=word.removeprefix("docker://"))
        elif (script := _script_file(word, place)) is not None:
            return run_script(script, replace(place, script=word), words[index + 1 :])
        elif launched := _launcher(name, following):
            return [FoundServer(launched[0], words[index + launched[1] :], place, beside_others=False)]
        elif name in _CONTAINER_TOOLS and following in (["run"], ["create"], ["container"]):
            return _docker_run(words[index + 2 + (following == ["container"]) :], place)
        elif name in _SHELLS and (found := _shell(words[index + 1 :], place, given)) is not None:
            return found
        elif name in _TAKE_SCRIPTS and (scripts := [each for each in words[index:] if " " in each.strip()]):
            found = run_script(scripts[-1].removeprefix("--wrap="), place)
            return [replace(server, beside_others=True) for server in found] if name != "su" else found
        elif name in _TAKE_SCRIPTS and given:
            return run_script(given, place)
    if not has_settings(words):
        return []
    first_flag = next(index for index, word in enumerate(words) if word.startswith("-"))
    named = first_flag > 1 and "/" in words[first_flag - 1] and not words[first_flag - 1].endswith(".py")
    start = first_flag + 2 if words[first_flag] == "-m" else first_flag - named
    return [FoundServer(None, words[start:], place, beside_others=False, guessed=True)]


def has_settings(words: list[str]) -> bool:
    return any(re.split(r"[=.$\s]", word)[0].replace("_", "-") in setting_names() for word in words)


def _launcher(name: str, following: list[str]) -> tuple[str, int] | None:
    """The engine that this word starts, alone or with the next, and how many words that takes."""
    for engine, syntax in _syntaxes():
        for count, text in ((1, name), (2, " ".join([name, *following]))):
            if re.fullmatch(syntax.launchers, text):
                return engine, count
    return None


def _script_file(word: str, place: Place) -> str | None:
    return place.read(word) if word.endswith((".sh", ".bash", ".sbatch", ".slurm")) else None


def _shell(arguments: list[str], place: Place, given: str | None) -> list[FoundServer] | None:
    for index, word in enumerate(arguments[:-1]):
        if re.fullmatch(r"-[a-z]*c[a-z]*", word):
            script, *rest = [each for each in arguments[index + 1 :] if each != "--"] or [""]
            return run_script(script, place, rest[1:])
    return run_script(given, place) if given and all(word[:1] == "-" for word in arguments) else None


def _slurm_option(word: str, place: Place) -> Place:
    option, _, value = word.partition("=")
    if option == "--container-image":
        return replace(place, image=value.rpartition("#")[2])
    pairs = map(_ASSIGNMENT.fullmatch, value.split(","))
    return place.with_environment({pair[1]: pair[2] for pair in pairs if pair})


def _docker_run(words: list[str], host: Place) -> list[FoundServer]:
    environment: dict[str, str] = {}
    mounts: dict[str, str] = {}
    options: dict[str, str] = {}
    left = words[::-1]
    while left and (left[-1].startswith("-") or _holds_options(left)):
        option, equals, value = left.pop().partition("=")
        if re.fullmatch(r"-[ev]\S+", option):
            option, equals, value = option[:2], "=", option[2:] + equals + value
        if not (equals or is_unknown(option) or _SWITCHES.fullmatch(option)) and left:
            value = left.pop()
        options[option] = value
        if option in ("-e", "--env"):
            name, equals, text = value.partition("=")
            environment[name] = text if equals else host.environment.get(name, unset(name))
        elif option == "--env-file":
            environment = host.read_variables(value) | environment
        elif option in ("-v", "--volume"):
            mounts |= mount(value)
    if not left:
        return []
    name = options.get("--name", host.name)
    place = replace(host, environment=environment, mounts=mounts, image=left.pop(), name=name)
    entrypoint = options["--entrypoint"].split() if "--entrypoint" in options else None
    detached = any(re.fullmatch(r"-[it]*d[it]*|--detach", option) for option in options)
    return [replace(each, beside_others=detached) for each in run_container(entrypoint, left[::-1], place)]


def _holds_options(left: list[str]) -> bool:
    """Whether the next word is an unset variable that stands before the image."""
    return is_unknown(left[-1]) and not engine_of_image(left[-1]) and any(map(engine_of_image, left[:-1]))


def mount(text: str) -> dict[str, str]:
    """`outside:inside[:mode]` as an entry of `Place.mounts`."""
    outside, _, rest = text.partition(":")
    return {rest.partition(":")[0]: outside} if rest else {}
