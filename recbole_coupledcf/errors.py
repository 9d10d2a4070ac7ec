"""The errors users see."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(ValueError):
    """A fault in the user's command, options or files. The command line prints it and exits with status 2."""


def suggestion(name: str, known: Iterable[str]) -> str:
    """Return `` Did you mean 'x'?`` for the known name nearest to ``name``, or nothing if none is near."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    nearest = get_close_matches(name.lower(), by_lower_case, n=1)
    return f" Did you mean {by_lower_case[nearest[0]]!r}?" if nearest else ""


def unknown(kind: str, name: object, known: Iterable[str]) -> UserError:
    """Build the error for a name that is not among ``known``: the nearest one, and all of them if they are few."""
    names = sorted(set(known))
    choices = f" Choose from: {', '.join(names)}." if 0 < len(names) <= 12 else ""
    return UserError(f"Unknown {kind} {name!r}.{suggestion(str(name), names)}{choices}")
