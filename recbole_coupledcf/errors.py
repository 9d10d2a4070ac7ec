"""The errors users see."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

# Control characters, line separators, marks that reorder the text around them, and lone surrogates.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_MOST_CHOICES = 12  # that a message lists


class UserError(ValueError):
    """A fault in the user's command, options or files. The command line prints it and exits with status 2."""


class Faults:
    """The faults of independent steps, gathered so that one attempt shows them all.

    Leaving its ``with`` block raises them as one ``UserError``.
    """

    def __init__(self) -> None:
        self.found: list[str] = []

    @contextmanager
    def noted(self) -> Iterator[None]:
        """Record a ``UserError`` that the block raises, and go on after the block."""
        try:
            yield
        except UserError as error:
            self.found.append(str(error))

    def __enter__(self) -> "Faults":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if not self.found:
            return
        if error is not None and not isinstance(error, UserError):
            return  # any other error goes on as it is
        messages = list(self.found)
        if error is not None:
            messages.append(str(error))
        raise UserError("\n".join(dict.fromkeys(messages))) from None


def printable(value: object) -> str:
    r"""Return ``value`` as one line, with anything that could steer a terminal spelled out, such as ``\x1b``."""
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), str(value))


def suggestion(name: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    """Return `` Did you mean 'x'?`` for the known name nearest to ``name``, or nothing if none is near."""
    by_lower_case = {candidate.lower(): candidate for candidate in known}
    nearest = get_close_matches(name.lower(), by_lower_case, n=1, cutoff=cutoff)
    return f" Did you mean {by_lower_case[nearest[0]]!r}?" if nearest else ""


def unknown(kind: str, name: object, known: Iterable[str]) -> UserError:
    """Build the error for a name that is not among ``known``: the nearest one, and all of them if they are few."""
    names = sorted(set(known))
    message = f"Unknown {kind} {name!r}.{suggestion(str(name), names)}"
    if 0 < len(names) <= _MOST_CHOICES:
        message += f" Choose from: {', '.join(names)}."
    return UserError(message)
