"""The one error that users see."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Bad input. The message names the cause and the way out."""


def nearest(name: object, choices: Iterable[str], cutoff: float) -> str | None:
    """The choice most like `name` in any letter case, if it is at least `cutoff` (0 to 1) alike."""
    folded = {choice.lower(): choice for choice in choices}
    matches = get_close_matches(str(name)[:200].lower(), folded, n=1, cutoff=cutoff)
    return folded[matches[0]] if matches else None


def unknown(kind: str, name: object, choices: Iterable[str]) -> InputError:
    """The error for a name that is none of `choices`, with the nearest one suggested."""
    names = list(choices)
    near = nearest(name, names, cutoff=0.3)
    hint = f" Did you mean {near!r}?" if near else ""
    listing = f" Choose from: {', '.join(names)}." if len(names) <= 24 else ""
    return InputError(f"Unknown {kind} {str(name)[:80]!r}.{hint}{listing}")
