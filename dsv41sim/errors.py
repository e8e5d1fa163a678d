"""The one error that users see."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Bad input. The message names the cause and the way out."""


def unknown(kind: str, name: object, choices: Iterable[str]) -> InputError:
    """The error for a name that is none of `choices`, with the nearest one suggested."""
    names = list(choices)
    nearest = get_close_matches(str(name).lower(), names, n=1, cutoff=0.3)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    listing = f" Choose from: {', '.join(names)}." if len(names) <= 24 else ""
    return InputError(f"Unknown {kind} {str(name)[:80]!r}.{hint}{listing}")
