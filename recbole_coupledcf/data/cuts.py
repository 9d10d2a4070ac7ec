"""Where the protocol ``time`` cuts: from a share, a timestamp or a date to a value of the time column."""

from datetime import UTC, datetime

import numpy as np

from recbole_coupledcf.errors import UserError


def _per_second(times: np.ndarray) -> float | None:
    """How many of their units make a second, if the times look like seconds or finer units since 1970."""
    return next((unit for unit in (1, 1e3, 1e6, 1e9) if 1e8 < times.max() / unit < 1e10), None)


def show_time(time: float, times: np.ndarray) -> str:
    if not (unit := _per_second(times)) or not 1e7 < time / unit < 1e11:
        return f"{time:.15g}"
    return datetime.fromtimestamp(time / unit, UTC).strftime("%Y-%m-%d %H:%M:%S").removesuffix(" 00:00:00")


def _cut(option: str, value: float | str, times: np.ndarray) -> float:
    if isinstance(value, str):
        try:
            date = datetime.fromisoformat(value.strip())
        except ValueError:
            raise UserError(
                f"{option} takes a share such as 0.9 or a date such as 2024-03-15, not {value!r}."
            ) from None
        if not (unit := _per_second(times)):
            raise UserError(f"{option} is a date, but the times are numbers such as {times[-1]:g}. Give one of those.")
        return date.replace(tzinfo=date.tzinfo or UTC).timestamp() * unit
    return _before_the_last(int(count), times) if (count := _events_after(value, times)) else value


def _events_after(cut: float | str, times: np.ndarray) -> float:
    """For a share, how many events it leaves; otherwise 0."""
    return (1 - cut) * len(times) + 1e-6 if not isinstance(cut, str) and 0 < cut < 1 else 0


def _before_the_last(count: int, times: np.ndarray) -> float:
    return float(times[-max(count, 1)])


def find_cuts(
    times: np.ndarray, valid_from: float | str | None, test_from: float | str, validates: bool
) -> list[float]:
    """The first times of validation and of the test. Events of one moment are never parted."""
    times = np.sort(times)
    valid = test = _cut("test_from", test_from, times)
    if validates and valid_from is not None:
        valid = _cut("valid_from", valid_from, times)
    elif validates:
        later = int((times >= test).sum())
        twice = int(2 * (_events_after(test_from, times) or later))
        valid = _before_the_last(min(max(twice, later + 1), (len(times) + later) // 2), times)
    if not times[0] < valid <= test <= times[-1] or (validates and valid == test):
        first, last, valid_at, test_at = (show_time(time, times) for time in (times[0], times[-1], valid, test))
        raise UserError(
            f"The events run from {first} to {last}, so validation from {valid_at} and a test from {test_at} leave a "
            "part empty. Change valid_from or test_from."
        )
    return [valid, test]
