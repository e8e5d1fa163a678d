"""Claims files: published figures, each with the expression that should reproduce it."""

from collections import Counter
from pathlib import Path
from typing import Any

import yaml
from pydantic import Field

from dsv41sim.errors import InputError
from dsv41sim.evidence.claims.claim import MAX_CLAIMS, Claim, Located, Location
from dsv41sim.files import parse_yaml, read_text
from dsv41sim.spec.record import Record, plain_key, stored_fields
from dsv41sim.spec.scenario import DEFAULT_MODEL

FORMAT_VERSION = 1
MAX_FILE_BYTES = 10**6
BUILT_IN = Path(__file__).parent / "published"
PAGE_SUFFIXES = (".md", ".markdown", ".mdx", ".qmd", ".rmd", ".ipynb")


class _Document(Record):
    model: str = DEFAULT_MODEL
    sources: dict[str, str] = Field(default_factory=dict)  # short names that a source may start with
    claims: list[Any]


def read_claims(path: Path) -> list[Located]:
    """The claims of a claims file, a Markdown file or a notebook."""
    if path.suffix.lower() not in PAGE_SUFFIXES:
        return _read_yaml(path)
    from dsv41sim.evidence.claims.markdown import read_page

    return read_page(path)


def _read_yaml(path: Path) -> list[Located]:
    """Each claim gets its model, and its source in full."""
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
    lines = _claim_lines(text)
    return [Located(Location(str(path), line), claim) for line, claim in zip(lines, claims, strict=True)]


def _claim_lines(text: str) -> list[int]:
    root: Any = yaml.compose(text, Loader=yaml.CBaseLoader)
    entries = next(value for key, value in root.value if plain_key(key.value) == "claims")
    return [entry.start_mark.line + 1 for entry in entries.value]
