"""Follow a script's statements. Where a condition is not known, every branch is followed."""

import posixpath
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from tree_sitter import Node

from dsv41sim.readers.launch.server import FoundServer, Place
from dsv41sim.readers.launch.shell import state
from dsv41sim.readers.launch.shell.conditions import (
    Outcome,
    all_of,
    any_of,
    is_nonzero,
    matches,
    negated,
    tested,
)
from dsv41sim.readers.launch.shell.expansion import Expander, Value
from dsv41sim.readers.launch.shell.syntax import parse, parts, source, unreadable
from dsv41sim.readers.launch.unknown import UNSEEN, is_unknown, unknowable, unset

MAX_TURNS = 64  # of a loop with no known end
Branch = Callable[[], object]


class Script:
    """Control flow. `Shell` adds the commands."""

    def __init__(self, place: Place, arguments: Sequence[str] = ()) -> None:
        self.place = place
        self.variables: dict[str, Value] = {"0": place.script, "BASH_SOURCE": place.script, "PWD": "."}
        self.variables |= place.environment | ({"@": list(arguments)} if arguments else {})
        self.expander = Expander(self.variables, self._output_of, place.budget)
        self.expander.is_given_variables = (
            bool(place.environment) and not UNSEEN.keys() <= place.environment.keys()
        )
        self.functions: dict[str, Node] = {}
        self.servers: list[FoundServer] = []
        self.output: list[str] = []
        self.stopped = ""  # by exit, return, break or continue
        self.doubts = 0  # unknown conditions that the present statement is under
        self.in_condition = False

    def run_text(self, text: str) -> None:
        self.run(parse(text))

    def command(self, node: Node, redirects: Sequence[Node], given: str | None) -> Outcome:
        raise NotImplementedError

    def declare(self, node: Node) -> None:
        raise NotImplementedError

    def run(self, node: Node, redirects: Sequence[Node] = (), given: str | None = None) -> Outcome:
        """`redirects` are those that follow the statement, and `given` is what is piped into it."""
        self.place.budget.spend()
        children = parts(node)
        match node.type:
            case "ERROR":
                raise unreadable(node)
            case "command":
                return self.command(node, redirects, given)
            case "variable_assignment" | "declaration_command" | "unset_command":
                self.declare(node)
            case "redirected_statement" if body := node.child_by_field_name("body"):
                return self.run(body, [*(child for child in children if child != body), *redirects], given)
            case "pipeline":
                return self._pipeline(children, redirects, given)
            case "list" if len(children) == 2:
                return self._list(node, children[0], children[1], redirects)
            case "negated_command" if children:
                return negated(self.run(children[0], redirects))
            case "test_command":
                return tested(node, self.expander)
            case "compound_statement" if node.children[0].type == "((":
                return all_of([is_nonzero(self.expander.number(child)) for child in children][-1:])
            case "function_definition" if len(children) > 1:
                self.functions[source(children[0])] = node.child_by_field_name("body") or children[-1]
            case "if_statement":
                self._if([node, *(child for child in children if child.type.endswith("_clause"))])
            case "case_statement" if children:
                self._case(self.expander.tested_text(children[0]), children[1:])
            case "for_statement" | "c_style_for_statement" | "while_statement" if children:
                self._loop(node, children[-1])
            case "subshell":
                self.captured(partial(self.block, node.children), self.output)
            case _:
                return self.block(node.children)
        return True

    def block(self, nodes: Sequence[Node]) -> Outcome:
        outcome: Outcome = True
        for index, node in enumerate(nodes):
            if self.stopped:
                break
            if node.is_named and node.type != "comment":
                known = len(self.servers)
                outcome = self.run(node)
                if index + 1 < len(nodes) and nodes[index + 1].type == "&" and not self.doubts:
                    self.servers[known:] = [replace(new, beside_others=True) for new in self.servers[known:]]
                    self.stopped = ""
        return outcome

    def captured(self, action: Branch, output: list[str]) -> str:
        """Run `action` as in a subshell, which keeps its variables to itself; return what it prints."""
        variables, outer, self.output = dict(self.variables), self.output, output
        action()
        self._restore(variables)
        self.output, self.stopped = outer, ""
        return "" if output is outer else "".join(output)

    def _output_of(self, node: Node) -> str:
        if source(node).strip().startswith("$(<"):
            return self.place.read(
                self.expander.inside(source(node).strip()[3:-1].strip(' "'))
            ) or unknowable("cat")
        return self.captured(partial(self.block, node.children), [])

    def _restore(self, variables: dict[str, Value]) -> None:
        self.place.budget.spend(len(variables) // 20)
        self.variables.clear()
        self.variables.update(variables)

    def _pipeline(self, stages: list[Node], redirects: Sequence[Node], given: str | None) -> Outcome:
        for stage in stages[:-1]:
            given = self.captured(partial(self.run, stage, (), given), [])
        return self.run(stages[-1], redirects, given) if stages else True

    def _list(self, node: Node, first: Node, second: Node, redirects: Sequence[Node]) -> Outcome:
        is_and = any(child.type == "&&" for child in node.children)
        outcomes = [self.run(first)]
        if not self.stopped:
            goes_on = outcomes[0] if is_and else negated(outcomes[0])
            self._choose(goes_on, lambda: outcomes.append(self.run(second, redirects)), lambda: None)
        return all_of(outcomes) if is_and else any_of(outcomes)

    def _asked(self, nodes: Sequence[Node]) -> Outcome:
        outer, self.in_condition = self.in_condition, True
        outcome = self.block(nodes)
        self.in_condition = outer
        return outcome

    def _if(self, clauses: list[Node]) -> None:
        if not clauses:
            return
        own = [child for child in clauses[0].children if not child.type.endswith("_clause")]
        then = next((index for index, child in enumerate(own) if child.type == "then"), 0)
        self._choose(self._asked(own[:then]), partial(self.block, own[then:]), partial(self._if, clauses[1:]))

    def _case(self, text: str, items: list[Node]) -> None:
        if not items:
            return
        patterns = items[0].children_by_field_name("value")
        body = [child for child in items[0].children if child not in patterns]
        outcome = any_of([matches(text, self.expander.text(pattern)) for pattern in patterns])
        self._choose(outcome, partial(self.block, body), partial(self._case, text, items[1:]))

    def _choose(self, outcome: Outcome, yes: Branch, no: Branch) -> None:
        if isinstance(outcome, bool):
            (yes if outcome else no)()
            return
        before, ends, printed = dict(self.variables), [], len(self.output)
        self.doubts += 1
        for branch in (yes, no):
            self._restore(before)
            branch()
            if self.stopped != "exit":
                ends.append(dict(self.variables))
            self.stopped = ""
        self.doubts -= 1
        self.output[printed:] = [
            " ".join(word + outcome for word in text.split()) + "\n" for text in self.output[printed:]
        ]
        self._restore(state.merged(ends, outcome) if ends else before)
        if not ends and self.doubts:
            self.stopped = "exit"

    def _loop(self, node: Node, body: Node) -> None:
        if node.type == "for_statement":
            values = self.expander.words(node.children_by_field_name("value"))
            for value in (value for value in values if value != unset("@")):
                self.variables[source(parts(node)[0])] = unknowable(value) if is_unknown(value) else value
                known = len(self.servers)
                goes_on = self._turn(body)
                if value.startswith("$("):  # nobody knows how many this loop starts side by side
                    self.servers[known:] = [
                        replace(new, place=replace(new.place, copies=-1)) if new.beside_others else new
                        for new in self.servers[known:]
                    ]
                if not goes_on:
                    break
            return
        for start in node.children_by_field_name("initializer"):
            self.expander.number(start)
        for _ in range(MAX_TURNS):
            before, outcome = dict(self.variables), self._goes_on(node)
            if outcome is not True:
                self._choose(outcome, partial(self._turn, body), lambda: None)
                break
            if not self._turn(body):
                break
            for update in node.children_by_field_name("update"):
                self.expander.number(update)
            if self.variables == before:
                break

    def _goes_on(self, loop: Node) -> Outcome:
        condition = loop.children_by_field_name("condition")
        if loop.type == "c_style_for_statement":
            return all_of([is_nonzero(self.expander.number(each)) for each in condition if each.is_named])
        outcome = self._asked(condition)
        return negated(outcome) if loop.children[0].type == "until" else outcome

    def _turn(self, body: Node) -> bool:
        """Run a loop's body once, and say whether the loop goes on."""
        self.run(body)
        stopped = self.stopped
        if stopped in ("break", "continue"):
            self.stopped = ""
        return stopped in ("", "continue")

    def write(self, path: str, text: str, appends: bool) -> None:
        name = posixpath.basename(path)
        self.place.budget.spend(len(self.place.written.get(name, "")) // 1000)
        self.place.written[name] = (self.place.written.get(name, "") if appends else "") + text
