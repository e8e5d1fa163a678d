"""What can be claimed, and where a claim stands."""

from dataclasses import dataclass
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from dsv41sim.errors import InputError
from dsv41sim.spec.record import Record, plain_key

MAX_CLAIMS = 1000  # in one file


class Claim(Record):
    id: str = Field(min_length=1, max_length=100)
    says: str = ""  # the claim in words
    stated: str  # the figure as printed, with its unit
    unit: str = ""  # the unit, where `stated` is a bare number
    source: str = Field(min_length=1)
    kind: Annotated[Literal["reported", "derived", "illustrative"], BeforeValidator(plain_key)]
    expression: str = ""
    tolerance: str = ""  # `3%` of the figure, or an amount such as `1 GB`; half its last digit if unset
    known: str = ""  # why the figure is known not to hold
    underivable: str = ""  # why public facts cannot give the figure
    model: str = ""  # the model under test, if not the file's

    @model_validator(mode="after")
    def _check(self) -> Self:
        if bool(self.expression) == bool(self.underivable):
            raise ValueError("give either an expression, or under `underivable` why there can be none.")
        return self

    @property
    def figure(self) -> str:
        return f"{self.stated} {self.unit}".strip()


@dataclass(frozen=True)
class Launch:
    """The claim that a launch command starts, with the scenario fields that it does not state."""

    command: str
    fields: dict[str, str]


@dataclass(frozen=True)
class Location:
    file: str
    line: int
    cell: int | None = None  # in a notebook, from 1

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" + (f" (cell {self.cell})" if self.cell else "")

    def error(self, message: str) -> "BadClaim":
        return BadClaim(self, message)


class BadClaim(InputError):
    """A claim that cannot be checked as it is written."""

    def __init__(self, location: Location, message: str) -> None:
        super().__init__(f"{location}: {message}")
        self.location = location


@dataclass(frozen=True)
class Located:
    location: Location
    claim: Claim | Launch
    table_unit: str = ""  # from a table's heading; used if the expression has a unit and the figure none
