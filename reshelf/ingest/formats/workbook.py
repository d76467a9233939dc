"""Excel workbooks. The parser allocates each sheet as a dense grid, so a streaming pass checks its size first."""

import io
import re
import sys
import zipfile
from array import array
from functools import lru_cache
from typing import IO
from xml.parsers import expat

import polars as pl

from reshelf.errors import InputError
from reshelf.events.aliases import Aliases, count_fields
from reshelf.ingest.limits import check_column_count, check_uncompressed_size
from reshelf.ingest.options import ReadOptions
from reshelf.ingest.raw_table import HEADER_SEARCH_ROWS, RawTable, add_line_numbers, find_header

MAX_GRID_CELLS = 30_000_000
# A grid above MIN_GRID_LIMIT cells needs a value in at least one of MAX_CELLS_PER_VALUE.
MIN_GRID_LIMIT = 5_000_000
MAX_CELLS_PER_VALUE = 20
MAX_XML_DEPTH = 100
CELL_REFERENCE = re.compile(r"([A-Za-z]{1,7})(\d{1,10})")
UNREADABLE_MESSAGE = "not a readable xlsx workbook; if it is a zip archive, extract it first"


def read_workbook(content: bytes, max_bytes: int, aliases: Aliases, options: ReadOptions) -> RawTable:
    """Read the workbook's only table, or `options.sheet`. `max_bytes` limits its uncompressed XML and its text."""
    import fastexcel

    if content.startswith(b"PK"):
        _check_archive(content, max_bytes)
    # Only one sheet is retained at a time. A sheet with a recognized header outranks those without.
    sheet_names: dict[bool, list[str]] = {True: [], False: []}
    cells = pl.DataFrame()
    try:
        workbook = fastexcel.read_excel(content)
        if options.sheet not in (None, *workbook.sheet_names):
            raise InputError(f"--sheet: expected one of {', '.join(workbook.sheet_names)}, got {options.sheet!r}")
        for name in [options.sheet] if options.sheet else workbook.sheet_names:
            sheet = workbook.load_sheet(name, header_row=None, skip_rows=0, dtypes="string").to_polars()
            if len(sheet):
                has_header = any(count_fields(row, aliases, options.columns) > 1 for row in _get_top_rows(sheet))
                sheet_names[has_header].append(name)
                cells = sheet if has_header or not sheet_names[True] else cells
    except fastexcel.FastExcelError as error:
        raise InputError(UNREADABLE_MESSAGE) from error
    candidates = sheet_names[True] or sheet_names[False]
    if not candidates:
        raise InputError("the file is empty")
    if len(candidates) > 1:
        raise InputError(f"choose one of the sheets {', '.join(candidates)} with --sheet")
    header_row_count, header = find_header(_get_top_rows(cells), aliases, options)
    rows = cells.slice(header_row_count).rename(dict(zip(cells.columns, header, strict=True)))
    return RawTable(iter([add_line_numbers(rows, header_row_count + 1)]), "text")


def _get_top_rows(sheet: pl.DataFrame) -> list[tuple[str, ...]]:
    return sheet.head(HEADER_SEARCH_ROWS).fill_null("").rows()


def _check_archive(content: bytes, max_bytes: int) -> None:
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            members = archive.infolist()
            # The parser would also open xlsb and ods files, whose size this check cannot measure.
            if any(member.filename.lower().endswith(("workbook.bin", "content.xml")) for member in members):
                raise InputError(UNREADABLE_MESSAGE)
            check_uncompressed_size(sum(member.file_size for member in members), max_bytes)
            scanner = _SizeScanner(max_bytes)
            for member in sorted(members, key=lambda member: "sharedstrings" not in member.filename.lower()):
                member.file_size = sys.maxsize  # Read to the actual end, because the declared size may be wrong.
                with archive.open(member) as stream:
                    scanner.scan_member(member.filename, stream)
    except InputError:
        raise
    except (zipfile.BadZipFile, RuntimeError, ValueError, LookupError, expat.ExpatError) as error:
        raise InputError(UNREADABLE_MESSAGE) from error


class _SizeScanner:
    """Measure each sheet's grid, and its text with shared strings expanded."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes, self._byte_count = max_bytes, 0
        self._string_lengths = array("q")

    def scan_member(self, name: str, stream: IO[bytes]) -> None:
        self._row = self._column = self._max_row = self._max_column = 0
        self._value_count = self._text_length = self._depth = 0
        self._is_shared_cell = self._is_string_table = self._is_sheet = False
        self._tag = ""
        parser = expat.ParserCreate()
        parser.buffer_text = True
        parser.StartElementHandler, parser.EndElementHandler = self._start_element, self._end_element
        parser.CharacterDataHandler = self._add_text
        is_xml = True
        while chunk := stream.read(2**20):
            self._byte_count += len(chunk)
            check_uncompressed_size(self._byte_count, self._max_bytes)
            try:
                if is_xml:
                    parser.Parse(chunk)
            except expat.ExpatError:
                if self._is_sheet or name.lower().endswith(".xml"):
                    raise
                is_xml = False  # An image or another embedded file.
        self._check_sheet(name)

    def _check_sheet(self, name: str) -> None:
        max_cells = min(MAX_GRID_CELLS, max(MIN_GRID_LIMIT, MAX_CELLS_PER_VALUE * self._value_count))
        if self._max_row * self._max_column > max_cells:
            raise InputError(
                f"{name[:100]}: {self._value_count:,} values span {self._max_row:,} rows and {self._max_column:,}"
                f" columns, more than {max_cells:,} cells: delete the cells outside the table, or save it as CSV"
            )
        check_column_count(self._max_column)
        check_uncompressed_size(self._text_length, self._max_bytes)

    def _start_element(self, name: str, attributes: dict[str, str]) -> None:
        self._tag = tag = name.rpartition(":")[2]
        self._depth += 1
        if self._depth > MAX_XML_DEPTH:
            raise InputError(UNREADABLE_MESSAGE)
        if tag == "c" and self._is_sheet:
            self._is_shared_cell = attributes.get("t") == "s"
            if match := CELL_REFERENCE.fullmatch(attributes.get("r", "")):
                self._column, self._row = _get_column_number(match[1]), int(match[2])
            elif "r" in attributes:
                raise InputError(UNREADABLE_MESSAGE)
            else:
                self._column += 1
        elif tag in ("v", "is"):  # Cells that have only a style are not allocated.
            self._value_count += 1
            self._max_row, self._max_column = max(self._max_row, self._row), max(self._max_column, self._column)
        elif tag == "row" and self._is_sheet:
            self._row, self._column = int(attributes.get("r", self._row + 1)), 0
        elif tag == "si":
            self._string_lengths.append(0)
            self._is_string_table = True
        elif tag == "sheetData":
            self._is_sheet = True
        elif tag == "sst":
            # The parser reserves 24 bytes for each declared string.
            check_uncompressed_size(24 * int(attributes.get("uniqueCount", 0)), self._max_bytes)

    def _end_element(self, name: str) -> None:
        self._tag = ""
        self._depth -= 1

    def _add_text(self, text: str) -> None:
        if self._is_string_table:
            self._string_lengths[-1] += len(text)
        elif self._tag == "v" and self._is_shared_cell and text.strip():
            self._text_length += self._string_lengths[int(text)]


@lru_cache(1024)
def _get_column_number(letters: str) -> int:
    return sum((ord(letter) - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(letters.upper())))
