"""The base of every record, and the value types that users type."""

import re
import unicodedata
from collections.abc import Mapping
from decimal import Decimal
from functools import cache, lru_cache
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError

from dsv41sim.errors import InputError, unknown

MAX_COUNT = 10**15
_COUNT = re.compile(r"(-?\d{1,30}(?:\.\d*)?(?:e\+?\d{1,2})?) ?(ki|mi|gi|k|m|b|t|)")
_GROUPED = re.compile(r"[1-9]\d{0,2}(?:[,_ ']\d{3})+")
_POINTED = re.compile(r"[1-9]\d{0,2}(?:\.\d{3})+")  # 128.000 is 128 or 128,000, by country
_FACTORS = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9, "t": 10**12, "ki": 2**10, "mi": 2**20, "gi": 2**30}


def parse_count(value: Any) -> int:
    """A whole number from 4096, `4,096`, `128k`, `1M` (decimal) or `128Ki`, `1Mi` (binary)."""
    if type(value) is int and abs(value) <= MAX_COUNT:
        return value
    text = unicodedata.normalize("NFKC", str(value)).strip().lower()
    if _POINTED.fullmatch(text):
        raise InputError(f"{text[:40]!r} may have a decimal or a thousands point. Write it without points.")
    match = _COUNT.fullmatch(re.sub(r"\D", "", text) if _GROUPED.fullmatch(text) else text)
    number = Decimal(match[1]) * _FACTORS[match[2]] if match else None
    if number is None or number != int(number):
        raise InputError(f"{str(value)[:40]!r} is not a whole number. Write it like 4096, 128k or 1Mi.")
    if abs(number) > MAX_COUNT:
        raise InputError(f"{text[:40]} is over the limit of {MAX_COUNT:.0e}. Give a smaller number.")
    return int(number)


def plain_key(name: object) -> str:
    """A header or key as a field name: `Input Tokens` and `input-tokens` give `input_tokens`."""
    return _folded(str(name))


@lru_cache(maxsize=1024)
def _folded(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().lower())


def plain_fields(values: Mapping[Any, Any], origin: object = "") -> dict[str, Any]:
    """Values by plain key. Two spellings of one key are refused, since either could be meant."""
    fields = {}
    for key, value in values.items():
        name = plain_key(key)
        if name in fields:
            raise InputError(f"{origin}: {name} is given twice. Remove one.".removeprefix(": "))
        fields[name] = value
    return fields


def keyword(value: Any) -> Any:
    """One of a field's fixed choices, in any letter case."""
    return value.strip().lower() if isinstance(value, str) else value


Count = Annotated[int, BeforeValidator(parse_count), Field(ge=0)]
Positive = Annotated[int, BeforeValidator(parse_count), Field(ge=1)]


class Record(BaseModel):
    """A flat, frozen record that checks itself when built."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )

    @classmethod
    def parse(cls, values: Any, origin: object = "") -> Self:
        """Build from users' values; the first fault becomes an `InputError`, prefixed with `origin`."""
        prefix = f"{origin}: " if origin else ""
        if not isinstance(values, Mapping):
            raise InputError(f"{prefix}expected `key: value` pairs for a {cls.__name__.lower()}.")
        try:
            return cls.model_validate(plain_fields(values, origin))
        except ValidationError as error:
            raise InputError(prefix + cls._describe(error.errors()[0])) from None

    @classmethod
    def parse_field(cls, name: str, value: Any) -> Any:
        """One field's value, checked alone."""
        try:
            return _adapter(cls, name).validate_python(value)
        except ValidationError as error:
            fault = error.errors()[0]
            raise InputError(cls._describe({**fault, "loc": (name, *fault["loc"])})) from None

    @classmethod
    def _describe(cls, fault: Mapping[str, Any]) -> str:
        field = ".".join(str(part) for part in fault["loc"])
        if fault["type"] == "extra_forbidden":
            return str(unknown("field", field, cls.model_fields))
        if fault["input"] is None:
            return f"{field} is empty. Give it a value."
        if fault["type"] == "float_parsing":
            return (
                f"{field} is {str(fault['input'])[:40]!r}, which is not a plain number. "
                "Write it like 1200.5: a decimal point, and no commas, spaces or units."
            )
        if fault["type"] == "literal_error":
            return str(unknown(field, fault["input"], re.findall("'(.*?)'", fault["ctx"]["expected"])))
        if fault["type"] == "missing":
            return f"{field} is missing. Add it."
        if fault["type"] == "value_error":
            return f"{field}: {fault['ctx']['error']}".removeprefix(": ")
        return f"{field} is {str(fault['input'])[:40]!r}, but {fault['msg'].replace('Input', 'it')}."


@cache
def _adapter(record: type[Record], name: str) -> TypeAdapter[Any]:
    return TypeAdapter(record.model_fields[name].rebuild_annotation())


def stored_fields(document: Any, version: int, origin: object) -> dict[str, Any]:
    """The fields of a stored file, once its `version` is known to be readable."""
    if document is None:
        raise InputError(f"{origin} is empty. Fill it with `key: value` lines.")
    if not isinstance(document, Mapping):
        raise InputError(f"{origin}: expected `key: value` pairs, with a space after each colon.")
    fields = plain_fields(document, origin)
    found = fields.pop("version", version)
    if str(found).removesuffix(".0") != str(version):
        raise InputError(
            f"{origin} has format version {str(found)[:20]}; this release reads {version}. Upgrade dsv41sim."
        )
    return fields
