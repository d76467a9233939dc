"""Parsing of cells as timestamps: ISO 8601, locale-specific dates, and epoch numbers in any unit."""

import re

import polars as pl

from reshelf.errors import InputError
from reshelf.events.scalars import (
    DATETIME_PATTERN,
    DAY_AND_MONTH_PATTERN,
    MIN_EPOCH_SECONDS,
    TIMEZONE_PATTERN,
    UNAMBIGUOUS_DATE_FORMATS,
)
from reshelf.events.schema import DAY, SECOND
from reshelf.ingest.options import TIME_FORMATS, ReadOptions
from reshelf.ingest.parsers.strings import parse_strings
from reshelf.ingest.raw_table import RawTable

ISO_TIMESTAMP = re.compile(rf"\d{{4}}-\d\d-\d\d([T ])\d\d:\d\d:\d\d(\.(?:\d{{3}}){{1,3}})?( ?(?:{TIMEZONE_PATTERN}))?")
SPREADSHEET_DAYS_TO_1970 = 25_569


class TimestampParser:
    """Parse the timestamps of one table to microseconds since 1970, with null for invalid values."""

    def __init__(self, table: RawTable, options: ReadOptions) -> None:
        self._table, self._timezone, self._format = table, options.timezone, options.time_format

    def parse_column(self, cells: pl.Series) -> pl.Series:
        if cells.dtype in (pl.Datetime, pl.Date):
            return self._to_epoch_micros(cells)
        if cells.dtype.is_numeric() and self._format in (None, *TIME_FORMATS):
            return self._parse_numbers(cells)
        text = parse_strings(cells, self._table)
        if self._format not in (None, *TIME_FORMATS):
            return self._to_epoch_micros(text.str.to_datetime(self._format, time_unit="us", strict=False))
        micros = pl.repeat(None, len(text), dtype=pl.Int64, eager=True)
        # Most files have one ISO format, or two with daylight saving time, so few rows reach the slow general parser.
        for parse in (self._parse_iso, self._parse_iso, self._parse_numeric_strings, self._parse_general):
            unparsed = (micros.is_null() & text.is_not_null()).arg_true()
            if len(unparsed) == len(text):
                micros = parse(text) if len(text) else micros
            elif len(unparsed):
                micros = micros.scatter(unparsed, parse(text.gather(unparsed)))
        return micros

    def _to_epoch_micros(self, times: pl.Series) -> pl.Series:
        if getattr(times.dtype, "time_zone", None) is None and self._timezone != "UTC":
            local = times.cast(pl.Datetime("us"))
            times = local.dt.replace_time_zone(self._timezone, ambiguous="earliest", non_existent="null")
        return times.dt.epoch("us")

    def _parse_iso(self, text: pl.Series) -> pl.Series:
        """Parse the values that have the ISO format of `text[0]`, with Polars' fast fixed-width parser."""
        match = ISO_TIMESTAMP.fullmatch(text[0] or "")
        if match is None:
            return text.clear(len(text)).cast(pl.Int64)
        separator, fraction, zone = match.groups("")
        pattern = f"%Y-%m-%d{separator}%H:%M:%S{fraction and f'.%{len(fraction) - 1}f'}{zone}"
        times = text.str.to_datetime(pattern, time_unit="us", strict=False, cache=False)
        if not zone:
            return self._to_epoch_micros(times)
        return times.dt.epoch("us") - pl.select(_parse_utc_offset(pl.lit(zone))).item()

    def _parse_numeric_strings(self, text: pl.Series) -> pl.Series:
        numbers = text.cast(pl.Int64, strict=False)
        if numbers.null_count() > text.null_count():
            numbers = text.cast(pl.Float64, strict=False)
        if numbers.null_count() > text.null_count():
            numbers = text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
        return self._parse_numbers(numbers)

    def _parse_numbers(self, numbers: pl.Series) -> pl.Series:
        number = pl.lit(numbers.cast(pl.Int64 if numbers.dtype.is_integer() else pl.Float64, strict=False))
        if self._format == "spreadsheet":
            milliseconds = ((number - SPREADSHEET_DAYS_TO_1970) * (DAY / 1000)).round().cast(pl.Int64, strict=False)
            return self._to_epoch_micros(pl.select(milliseconds.cast(pl.Datetime("ms"))).to_series())
        epoch = (
            pl.when((number < MIN_EPOCH_SECONDS) & (self._format != "seconds"))
            .then(None)
            .when(number < 1e11)
            .then(number * SECOND)
            .when(number < 1e14)
            .then(number * 1000)
            .when(number < 1e17)
            .then(number)
            .otherwise(number // 1000)
        )
        micros = pl.select(epoch.round().cast(pl.Int64, strict=False)).to_series()
        for pattern, scale in (("%Y%m%d", 1), ("%Y%m%d%H%M%S", 10**6)):
            is_compact_date = numbers.is_between(19700101 * scale, 21000101 * scale).fill_null(False)
            if is_compact_date.any() and self._format != "seconds":
                digits = numbers.cast(pl.Int64, strict=False).cast(pl.String)
                compact_micros = self._to_epoch_micros(digits.str.to_datetime(pattern, time_unit="us", strict=False))
                micros = compact_micros.zip_with(is_compact_date, micros)
        if micros.null_count() == len(numbers) and numbers.null_count() < len(numbers) / 2 and len(numbers) > 1:
            raise InputError(
                f"times such as {numbers.drop_nulls()[0]} could be days or seconds:"
                " specify --time-format spreadsheet or --time-format seconds"
            )
        return micros

    def _parse_general(self, text: pl.Series) -> pl.Series:
        parts = text.str.extract_groups(DATETIME_PATTERN).struct.unnest()
        hour, minute, second = (pl.col(name).cast(pl.Int64, strict=False) for name in ("hour", "minute", "second"))
        hour = (hour % 12 + 12 * (pl.col("half").str.to_lowercase() == "pm")).fill_null(hour).fill_null(0)
        seconds = pl.when(hour < 24).then(hour * 3600 + minute.fill_null(0) * 60 + second.fill_null(0))
        fraction = pl.col("fraction").str.pad_end(6, "0").str.head(6).cast(pl.Int64, strict=False).fill_null(0)
        date_micros = self._parse_dates(parts["date"]).dt.epoch("us")
        local_micros = date_micros + parts.select(seconds * SECOND + fraction).to_series()
        utc_micros = local_micros - parts.select(_parse_utc_offset(pl.col("zone"))).to_series()
        has_offset = parts["zone"].is_not_null()
        return utc_micros.zip_with(has_offset, self._to_epoch_micros(local_micros.cast(pl.Datetime("us"))))

    def _parse_dates(self, text: pl.Series) -> pl.Series:
        distinct = text.drop_nulls().unique(maintain_order=True)
        unambiguous = (distinct.str.to_date(pattern, strict=False) for pattern in UNAMBIGUOUS_DATE_FORMATS)
        is_day_and_month = distinct.str.contains(DAY_AND_MONTH_PATTERN)
        day_and_month = pl.when(is_day_and_month).then(self._parse_day_and_month(distinct))
        dates = pl.select(day_and_month.otherwise(pl.coalesce(unambiguous))).to_series()
        return text.replace_strict(distinct, dates, default=None, return_dtype=pl.Date)

    def _parse_day_and_month(self, text: pl.Series) -> pl.Series:
        parts = text.str.extract_groups(DAY_AND_MONTH_PATTERN).struct.unnest()
        year = pl.col("year").str.replace(r"^(..)$", "20$1")
        normalized = parts.select(pl.format("{} {} {}", "first", "second", year)).to_series()
        day_first, month_first = (normalized.str.to_date(pattern, strict=False) for pattern in ("%d %m %Y", "%m %d %Y"))
        if self._format is None:
            if len(short_dates := text.filter(text.str.contains(r"^\d\d-\d\d-\d\d$"))):
                raise InputError(
                    f"{short_dates[0]} may start with the year: specify a pattern, as in --time-format %y-%m-%d"
                )
            needs_day_first = (day_first.is_not_null() & month_first.is_null()).any()
            needs_month_first = (month_first.is_not_null() & day_first.is_null()).any()
            ambiguous = text.filter(day_first.ne_missing(month_first))
            if needs_day_first != needs_month_first:
                self._format = "day-first" if needs_day_first else "month-first"
            elif needs_day_first or (len(ambiguous) and (parts["mark"] != ".").any()):  # Dots imply day-first.
                raise InputError(
                    f"dates such as {ambiguous[0]} are ambiguous:"
                    " specify --time-format day-first or --time-format month-first"
                )
        return month_first if self._format == "month-first" else day_first


def _parse_utc_offset(zone: pl.Expr) -> pl.Expr:
    """Return the UTC offset of a suffix such as "+02:00" or "Z", in microseconds."""
    digits = zone.str.replace_all(r"\D", "").str.pad_end(4, "0").cast(pl.Int64, strict=False)
    sign = pl.when(zone.str.contains("-", literal=True)).then(-1).otherwise(1)
    return sign * (digits // 100 * 60 + digits % 100) * 60 * SECOND
