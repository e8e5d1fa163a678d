"""The figure that a piece of prose ends with, rewritten as a claims file would state it."""

import re

from dsv41sim.errors import InputError
from dsv41sim.evidence.claims.units import COUNT, UNITS

MAX_PLAIN_WORDS = 3  # between a figure and its comment, as in "890 B of global KV"
_LOOK_BACK = 200  # characters

_AT_MOST = ("<=", "<", "≤", "at most", "less than", "fewer than", "under", "below")
_AT_LEAST = (">=", ">", "≥", "at least", "more than", "over", "above")
_BOUND = re.compile(rf"(?i)(?<![\w=-])(not? )?({'|'.join(_AT_MOST + _AT_LEAST)}) ?$")
_FOOTNOTE = re.compile(r"\[\^?\w+\]|(?<=\D)\^\w*")
_GROUPED = re.compile(r"(?<![\w.,])\d{1,3}(?:[ '\u2019_]\d{3})+(?!\d)")
_FIGURE = re.compile(
    r"(?<![\w.,^/])(?P<number>[-+]?\$?\.?\d(?:[\d,.]*\d)?(?:[eE][-+]?\d+)?(?: ?/ ?\d+)?)"
    r"(?P<words>(?:[^\W\d]|[ /%\u00d7-])*)[\s.,;:!)\]\"'\u201d\u2019*_$]*$"
)
# The number is the end of a range, a time of day or a name like GPT-4.
_PART_OF_MORE = re.compile(r"(\w[-\u2013]|\d ?[-\u2013] ?|\d[:\u2014]|± ?)$")


def last_figure(text: str) -> str:
    """From "the cache takes under 1 GB of memory", "<= 1 GB"."""
    text = " ".join(text.split())[-_LOOK_BACK:].replace("\N{MINUS SIGN}", "-").replace("US$", "$")
    text = _GROUPED.sub(lambda match: re.sub(r"\D", ",", match[0]), _FOOTNOTE.sub("", text))
    match = _FIGURE.search(text)
    unit, others = _split_unit(match["words"]) if match else ("", [])
    if not match or len(others) > MAX_PLAIN_WORDS:
        raise InputError(
            "No figure stands just before this check comment. Put the comment right after a number "
            "and its unit, in the same paragraph or table cell."
        )
    before, number = text[: match.start()], match["number"]
    if _PART_OF_MORE.search(before):
        raise InputError(
            f"The number in {text[-30:]!r} is part of a range or a name. Check a figure that stands alone."
        )
    if others and not unit and match["words"][0] not in " -":
        raise InputError(f"{number}{others[0]} has no known unit. Write it like 890 B, 552B or 27%.")
    return _bound(before) + re.sub(r"(?<!\d)\.", "0.", number) + unit


def unit_in_heading(heading: str) -> str:
    """The unit that a table's heading gives its cells, such as GB from "Size (GB)"; empty if none."""
    for term in re.findall(r"[^\W\d]+(?:/[^\W\d]+)*", heading):
        words = term.split("/")
        if all(word in UNITS for word in words) and any(UNITS[word].dimension != COUNT for word in words):
            return term
    return ""


def _split_unit(text: str) -> tuple[str, list[str]]:
    """The unit that `text` starts with, spaced as written, and the words after it."""
    text = re.sub(r" an? ", " per ", text.replace("-", " "))
    end = 0
    for word in re.finditer(r"[^\s/]+", text):
        if word[0] in UNITS:
            end = word.end()
        elif word[0] != "per":
            break
    return text[:end], text[end:].replace("/", " ").split()


def _bound(before: str) -> str:
    match = _BOUND.search(before)
    if not match:
        return ""
    at_most, negated = match[2].lower() in _AT_MOST, bool(match[1])
    return "<= " if at_most != negated else ">= "
