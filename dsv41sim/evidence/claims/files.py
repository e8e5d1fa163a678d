"""Claims files: published figures, each with the expression that should reproduce it."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import BeforeValidator, Field, model_validator

from dsv41sim.errors import InputError
from dsv41sim.files import PathLike, parse_yaml, read_text
from dsv41sim.spec.record import Record, plain_key, stored_fields
from dsv41sim.spec.scenario import DEFAULT_MODEL

FORMAT_VERSION = 1
MAX_FILE_BYTES = 10**6
MAX_CLAIMS = 1000
BUILT_IN = Path(__file__).parent / "published"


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


class _Document(Record):
    model: str = DEFAULT_MODEL
    sources: dict[str, str] = Field(default_factory=dict)  # short names that a source may start with
    claims: list[Any]


def read_claims(path: PathLike) -> list[Claim]:
    """The claims of a file, each with its model and its source in full."""
    text = read_text(path, MAX_FILE_BYTES)
    parse_yaml(text, str(path))  # refuses what is malformed or too large
    # Every value is read as text: `2.50` promises more than the number 2.5 does.
    fields = stored_fields(yaml.load(text, Loader=yaml.CBaseLoader), FORMAT_VERSION, path)
    document = _Document.parse(fields, path)
    if not 1 <= len(document.claims) <= MAX_CLAIMS:
        raise InputError(f"{path} has {len(document.claims):,} claims. Give 1 to {MAX_CLAIMS:,} in a file.")
    claims = []
    for number, entry in enumerate(document.claims, 1):
        name = str(entry.get("id", number))[:100] if isinstance(entry, dict) else number
        claim = Claim.parse(entry, f"{path}, claim {name}")
        short, comma, place = claim.source.partition(",")
        source = document.sources.get(short, short) + comma + place
        claims.append(claim.model_copy(update={"source": source, "model": claim.model or document.model}))
    repeated, count = Counter(claim.id for claim in claims).most_common(1)[0]
    if count > 1:
        raise InputError(f"{path} has {count} claims with the id {repeated!r}. Give each its own.")
    return claims
