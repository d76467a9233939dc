"""Import options that override or replace auto-detection."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from zoneinfo import ZoneInfo

from reshelf.errors import InputError
from reshelf.events.aliases import CATALOG_COLUMN_ALIASES, EVENT_COLUMN_ALIASES, IGNORE
from reshelf.events.schema import EVENT_TYPES

TIME_FORMATS = ("day-first", "month-first", "seconds", "spreadsheet")


@dataclass(frozen=True)
class ReadOptions:
    """How to parse the sources of one import. Each option applies to every source.

    Attributes:
        columns: Maps an event or item field to its column name, to its column number (from 1), or to "" to omit the
            field. Other fields are matched by their common column names.
        types: Maps an event name in the source to an event type, or to "ignore" to skip its rows.
        type: The event type of rows that have none. If None, the type of a table without a type column is inferred.
        timezone: The IANA time zone of timestamps that have no UTC offset.
        time_format: "day-first", "month-first", "seconds" (since 1970), "spreadsheet" (serial days) or a strftime
            pattern. None detects the format, and rejects a file in which it is ambiguous.
        decimal: The decimal separator, "." or ",". None detects it, and rejects a file in which it is ambiguous.
        encoding: The encoding of text files. None means UTF-8, or UTF-16 after its byte-order mark.
        sheet: The name of the sheet to read. Required if a workbook has several tables.

    Raises:
        InputError: A field name, event type, time format, decimal separator, time zone or encoding is invalid.
    """

    columns: Mapping[str, str | int] = field(default_factory=dict)
    types: Mapping[str, str] = field(default_factory=dict)
    type: str | None = None
    timezone: str = "UTC"
    time_format: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None

    def __post_init__(self) -> None:
        fields = EVENT_COLUMN_ALIASES | CATALOG_COLUMN_ALIASES
        for name in self.columns.keys() - fields.keys():
            raise InputError(f"--map: expected FIELD=COLUMN with FIELD one of {', '.join(fields)}, got {name!r}")
        for name in {*self.types.values(), self.type or IGNORE} - {*EVENT_TYPES, IGNORE}:
            raise InputError(f"--type: expected one of {', '.join(EVENT_TYPES)}, {IGNORE}, got {name!r}")
        if self.time_format and self.time_format not in TIME_FORMATS and "%" not in self.time_format:
            raise InputError(
                f"--time-format: expected {', '.join(TIME_FORMATS)} or a pattern such as '%d/%m/%Y %H:%M',"
                f" got {self.time_format!r}"
            )
        if self.decimal not in (None, ".", ","):
            raise InputError(f"--decimal: expected '.' or ',', got {self.decimal!r}")
        try:
            ZoneInfo(self.timezone)
        except (KeyError, ValueError, OSError):
            raise InputError(f"--timezone: expected a time zone such as Europe/Berlin, got {self.timezone!r}") from None
        try:
            "a".encode(self.encoding or "utf-8")
        except LookupError:
            raise InputError(f"--encoding: expected an encoding such as cp1252, got {self.encoding!r}") from None
