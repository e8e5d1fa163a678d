"""The result of `explain`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from dsv41sim.evidence.claims.derivation import Derivation
from dsv41sim.evidence.claims.quantity import PARAMETERS
from dsv41sim.evidence.claims.units import readable
from dsv41sim.report.result import Result
from dsv41sim.report.view import Block, Code, Table, as_html

LONG_FORMULA = 4000  # characters


@dataclass(frozen=True)
class Listed:
    name: str
    arguments: list[str]
    unit: str
    meaning: str


@dataclass(frozen=True)
class QuantityList(Result):
    quantities: list[Listed]

    def records(self) -> Sequence[Any]:
        return self.quantities

    def view(self) -> Sequence[Block]:
        rows = [[each.name, each.unit, each.meaning, ", ".join(each.arguments)] for each in self.quantities]
        arguments = [
            [
                name,
                f"{each.default!r}{' s' if each.dimension.s else ''}",
                each.meaning,
                ", ".join(each.choices),
            ]
            for name, each in PARAMETERS.items()
        ]
        return [
            Table(["Quantity", "Unit", "Meaning", "Arguments"], rows),
            Table(["Argument", "Default", "Meaning", "Choices"], arguments),
            'Every quantity also takes model="NAME" and config keys; those of time and cost take a '
            "scenario's fields and a GPU's keys too. Try: dsv41sim explain bank_bytes",
        ]


@dataclass(frozen=True)
class Explanation(Derivation, Result):
    def records(self) -> Sequence[Any]:
        return self.terms

    def _headline(self) -> str:
        lines = [f"{self.quantity} = {readable(self.value, self.unit)} for {self.model}. {self.meaning}"]
        for name, value in self.crossing.items():
            lines.append(
                f"Its sign first changes at {name} = {value:,}." if value else f"No {name} changes its sign."
            )
        return "\n".join(line.strip() for line in lines)

    def _limits(self) -> str:
        return f"Leaves out: {self.leaves_out}." if self.leaves_out else ""

    def _shown(self) -> tuple[list[tuple[Any, Any]], list[Any]]:
        """The terms' formulas. Where they are long, the parts that repeat are named and given once."""
        from dsv41sim.evidence.claims.formula import abbreviated

        formulas = [term._expression for term in self.terms]
        return abbreviated(formulas) if len(self.formula) > LONG_FORMULA else ([], formulas)

    def view(self) -> Sequence[Block]:
        from dsv41sim.evidence.claims.formula import text

        repeated, formulas = self._shown()
        rows = [[term.name, term.value, text(each)] for term, each in zip(self.terms, formulas, strict=True)]
        terms = Table(["Term", "Value", "Formula"], rows)
        values = [[self.letters[name], name, f"{value:,.15g}"] for name, value in self.values.items()]
        return [
            self._headline(),
            terms if len(self.terms) > 1 else Code(f"= {text(formulas[0])}"),
            Table(["With", "For"], [[text(letter), text(part)] for letter, part in repeated])
            if repeated
            else "",
            Table(["Where", "Is", "Value"], values) if values else "",
            self._limits(),
        ]

    def to_latex(self) -> str:
        from dsv41sim.evidence.claims.formula import latex

        repeated, formulas = self._shown()
        several, name = len(self.terms) > 1, _words(self.quantity)
        lines = [
            f"{_words(term.name) if several else name} &= {latex(formula)}"
            + (f" = {term.value:.15g}" if several else "")
            for term, formula in zip(self.terms, formulas, strict=True)
        ]
        lines += [f"{latex(letter)} &= {latex(part)}" for letter, part in repeated]
        where = [f"{latex(self._symbols[key])} = {value:.15g}" for key, value in self.values.items()]
        lines += ["&" + r",\; ".join(where[i : i + 8]) for i in range(0, len(where), 8)]
        lines.append(rf"{name} &= {self.value:.15g}\;{_words(self.unit)}")
        return "\\begin{aligned}\n" + " \\\\\n".join(lines) + "\n\\end{aligned}"

    def _repr_html_(self) -> str:
        """Jupyter typesets the mathematics in HTML output."""
        return as_html([self._headline(), f"$${' '.join(self.to_latex().split())}$$", self._limits()])


def _words(text: str) -> str:
    """Text for LaTeX. Whatever could be markup there becomes a space."""
    return r"\text{" + re.sub(r"[^A-Za-z0-9()\[\]=.,+*/-]+", " ", text) + "}"
