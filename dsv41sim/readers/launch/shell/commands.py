"""A script's simple commands: the shell's own are carried out on paper, and the rest are handed on."""

import posixpath
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from tree_sitter import Node

from dsv41sim.readers.launch.server import FoundServer, Place
from dsv41sim.readers.launch.shell import state
from dsv41sim.readers.launch.shell.conditions import Outcome, outcome_of
from dsv41sim.readers.launch.shell.expansion import Value, items_of
from dsv41sim.readers.launch.shell.script import Script
from dsv41sim.readers.launch.shell.syntax import line_of, parts, source, unreadable
from dsv41sim.readers.launch.shell.utilities import formatted, printed
from dsv41sim.readers.launch.unknown import UNSEEN, is_unknown, unknowable

# The servers that a program starts, given its words, its place and its input.
Finder = Callable[[list[str], Place, str | None], list[FoundServer]]
# Scripts ask these a question. Any other program is taken to succeed, unless an `if` asks.
_PROBES = ("grep", "egrep", "which", "command", "type", "hash", "nvidia-smi", "rocm-smi", "pgrep")
_HOLDS_FUNCTIONS = re.compile(r"lib|util|func|helper|conda|profile|bashrc|modules")  # and no settings
_DEMAND = re.compile(r"(check|require|assert)_(env|vars?)\w*")  # the variables that it names are set outside


@dataclass
class Redirections:
    given: str | None
    target: str = ""
    appends: bool = False
    arguments: list[Node] = field(default_factory=list)  # the grammar hangs later words on a redirection
    following: list[Node] = field(default_factory=list)  # and later commands on a here-document


class Shell(Script):
    def __init__(self, place: Place, finder: Finder, arguments: Sequence[str] = ()) -> None:
        super().__init__(place, arguments)
        self._finder = finder
        self._exported = set(place.environment)
        self._exports_all = False
        self._shadowed: list[dict[str, Value | None]] = []  # by each running function's `local`
        self._after_server = False

    def declare(self, node: Node) -> None:
        if node.type == "variable_assignment":
            if node.next_sibling and node.next_sibling.type == "ERROR":
                raise unreadable(node.next_sibling)
            name = state.assign(node, self.expander)
            if self._exports_all:
                self._exported.add(name)
            return
        keyword = node.children[0].type
        options = "".join(source(child) for child in parts(node) if source(child).startswith("-"))
        for child in (child for child in parts(node) if not source(child).startswith("-")):
            is_assignment = child.type == "variable_assignment"
            for word in [source(child.children[0])] if is_assignment else self.expander.words([child]):
                name, equals, value = word.partition("=")
                if keyword == "local" and self._shadowed:
                    self._shadowed[-1].setdefault(name, self.variables.get(name))
                if keyword == "unset" or "A" in options or (keyword != "export" and not is_assignment):
                    self._declare_empty(name, keyword, options)
                if is_assignment:
                    state.assign(child, self.expander)
                elif equals:
                    self.variables[name] = value
                if keyword == "export" or "x" in options:
                    self._exported.add(name)

    def _declare_empty(self, name: str, keyword: str, options: str) -> None:
        if "A" in options:
            self.variables[name] = {}
        elif keyword in ("unset", "local") or name not in self.variables:
            self.variables[name] = []

    def command(self, node: Node, redirects: Sequence[Node], given: str | None) -> Outcome:
        children = parts(node)
        if broken := next((child for child in children if child.type == "ERROR"), None):
            raise unreadable(broken)
        prefixes = [child for child in children if child.type == "variable_assignment"]
        own = [child for child in children if child.type.endswith("_redirect")]
        streams = Redirections(given)
        for redirect in (*own, *redirects):
            self._redirect(redirect, streams)
        apart = {*prefixes, *own}
        typed = [child for child in node.children if child not in apart and child.type != "comment"]
        outer = {source(each.children[0]): self.variables.get(source(each.children[0])) for each in prefixes}
        exported = set(self._exported)
        self._exported |= {state.assign(prefix, self.expander) for prefix in prefixes}
        # Words see a prefix only where its name was unset: `TP=8 server -tp $TP` can mean nothing else.
        prefixed = {name: self.variables.get(name) for name in outer}
        self._put_back({name: value for name, value in outer.items() if value is not None})
        words = self.expander.words([*typed, *streams.arguments])
        self._put_back(prefixed)
        start = len(self.output)
        outcome = self._execute(words, streams.given, line_of(node)) if words else True
        if words:
            self._put_back(outer)
        self._exported -= set(outer) - exported
        if streams.target:
            self.write(streams.target, "".join(self.output[start:]), streams.appends)
            del self.output[start:]
        for later in streams.following:
            piped = "".join(self.output[start:])
            del self.output[start:]
            self.run(later, (), piped)
        return outcome

    def _redirect(self, node: Node, streams: Redirections) -> None:
        children = parts(node)
        if node.type == "ERROR":
            raise unreadable(node)
        if node.type == "herestring_redirect" and children:
            streams.given = self.expander.text(children[-1])
        elif node.type == "heredoc_redirect":
            streams.given = self._here_document(node)
            streams.arguments += node.children_by_field_name("argument")
            streams.following += [child for child in children if child.type == "pipeline"]
            if any(child.type == "&&" for child in node.children):
                streams.following += node.children_by_field_name("right")
            for inner in node.children_by_field_name("redirect"):
                self._redirect(inner, streams)
        elif paths := node.children_by_field_name("destination"):
            streams.arguments += paths[1:]
            sign = source(node, None, paths[0].start_byte).strip()
            if sign in (">", ">>"):
                streams.target, streams.appends = self.expander.text(paths[0]), sign == ">>"

    def _here_document(self, node: Node) -> str:
        found = {child.type: child for child in node.children}
        if not {"heredoc_start", "heredoc_body", "heredoc_end"} <= set(found):
            raise unreadable(node)
        indent = source(node, None, found["heredoc_body"].start_byte).rpartition("\n")[2]
        text = indent + source(node, found["heredoc_body"].start_byte, found["heredoc_end"].start_byte)
        if "<<-" in found:
            text = re.sub(r"(?m)^\t+", "", text)
        return text if source(found["heredoc_start"])[0] in "'\"\\" else self.expander.inside(text)

    def _put_back(self, outer: dict[str, Value | None]) -> None:
        for name, value in outer.items():
            if value is None:
                self.variables.pop(name, None)
            else:
                self.variables[name] = value

    def _execute(self, words: list[str], given: str | None, line: int) -> Outcome:
        program, *arguments = words
        if program.startswith("-") and self._after_server:
            self._continue_server(words, line)
            return True
        self._after_server = False
        if _DEMAND.fullmatch(program):
            self.variables |= {name: unknowable(name) for name in arguments if name not in self.variables}
        if program in self.functions:
            return self._call(partial(self.run, self.functions[program]), arguments)
        if (outcome := self._builtin(program, arguments, given)) is not None:
            return outcome
        if (text := printed(words, given, self.place)) is not None:
            self.output.append(text)
            for path in arguments if program == "tee" else ():
                self.write(path, text, "-a" in arguments)
            return True
        self._start(words, given, line)
        name = posixpath.basename(program)
        self.output.append(unknowable(name))
        return unknowable(name) if self.in_condition or name in _PROBES or is_unknown(name) else True

    def _start(self, words: list[str], given: str | None, line: int) -> None:
        environment = {
            name: value
            for name, value in self.variables.items()
            if name in self._exported and isinstance(value, str)
        }
        self.place.budget.spend(len(self.variables) // 20)
        place = replace(self.place, environment=environment, name=self.place.name or f"line {line}")
        found = self._finder(words, place, given)
        self.servers += [
            replace(each, beside_others=each.beside_others and not self.doubts, typed=(*words, *each.typed))
            for each in found
        ]
        self._after_server = bool(found)
        if given and not found:  # it may be a manifest
            self.write(f"input of line {line}", given, appends=False)
        if words[0] == "exec" and any(not server.guessed for server in found):
            self.stopped = "exit"

    def _continue_server(self, words: list[str], line: int) -> None:
        last = self.servers[-1]
        note = (
            f"Line {line} is read as part of the command before it. A shell would drop its flags: "
            "end each earlier line with a backslash, and put no comment between."
        )
        self.servers[-1] = replace(last, arguments=last.arguments + words, notes=last.notes or (note,))

    def _call(self, body: Callable[[], Outcome | None], arguments: list[str] | None) -> Outcome:
        self._shadowed.append({} if arguments is None else {"@": self.variables.get("@")})
        if arguments is not None:
            self.variables["@"] = arguments
        outcome = body()
        self._put_back(self._shadowed.pop())
        if self.stopped == "return":
            self.stopped = ""
        return True if outcome is None else outcome

    def _builtin(self, program: str, arguments: list[str], given: str | None) -> Outcome | None:
        match [program, *arguments]:
            case ["true" | ":" | "false", *_]:
                return program != "false"
            case ["test", *_]:
                return outcome_of(arguments)
            case ["exit", *_]:
                # A script that leaves before it starts anything is missing its inputs, which are asked for.
                if self.doubts or self.servers:
                    self.stopped = "exit"
            case ["return" | "break" | "continue", *status]:
                self.stopped = program
                return program != "return" or status in ([], ["0"])
            case ["eval", *_]:
                self.run_text(" ".join(arguments))
            case ["let", *_]:
                self.run_text(f"(({', '.join(arguments)}))")
            case ["source" | ".", path, *rest]:
                text = "" if path.endswith("/activate") else self.place.read(path)
                if text is None and not _HOLDS_FUNCTIONS.search(posixpath.basename(path)):
                    self.variables |= UNSEEN
                self._call(partial(self.run_text, text or ""), rest or None)
            case ["set", "--", *rest]:
                self.variables["@"] = rest
            case ["set", *_]:
                for option in arguments:
                    if re.fullmatch(r"[-+]\w*a\w*|allexport", option):
                        self._exports_all = option[0] != "+"
            case ["shift", *count] if "@" in self.variables:
                places = int(count[0][:9]) if count and count[0].isdecimal() else 1
                self.variables["@"] = items_of(self.variables["@"])[places:]
            case ["getopts", *_] if "@" not in self.variables:
                return False
            case ["printf", "-v", name, form, *rest]:
                self.variables[name] = formatted(form, rest)
            case ["read" | "mapfile" | "readarray", *_]:
                self._read(program, arguments, given)
                return unknowable("read") if self.in_condition else True
            case _:
                return None
        return True

    def _read(self, program: str, arguments: list[str], given: str | None) -> None:
        names = [word for word in arguments if word.isidentifier()]
        separator = str(self.variables.get("IFS", "")).strip() or None
        for index, name in enumerate(names):
            if given is None:
                self.variables[name] = unknowable(name)
            elif program != "read":
                self.variables[name] = given.splitlines()
            elif any(re.fullmatch(r"-\w*a", word) for word in arguments):
                self.variables[name] = given.strip().split(separator)
            else:
                self.variables[name] = "".join(given.strip().split(separator, len(names) - 1)[index:][:1])
