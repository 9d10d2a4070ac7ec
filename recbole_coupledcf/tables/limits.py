"""Limits on input, set well above real data. ``docs/data.md`` states them."""

from recbole_coupledcf.errors import UserError

FILE_BYTES = 8 * 2**30  # after decompression
WHOLE_FILE_BYTES = 2 * 2**30  # of a file that cannot be read a block at a time
LINE_BYTES = 8 * 2**20
ROWS = 100_000_000
COLUMNS = 10_000
CELL_CHARACTERS = 100_000
VALUES_PER_CELL = 10_000


def check_size(label: str, size: int = 0, rows: int = 0, columns: int = 0, whole: bool = False) -> None:
    """Refuse a file that is known to hold at least this many bytes, rows or columns."""
    for found, limit, unit in (
        (size, WHOLE_FILE_BYTES if whole else FILE_BYTES, "bytes (uncompressed)"),
        (rows, ROWS, "rows"),
        (columns, COLUMNS, "columns"),
    ):
        if found > limit:
            raise UserError(f"{label} is over the limit of {limit:,} {unit}. Keep only the rows and columns you need.")
