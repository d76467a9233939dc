import pytest
import xlsxwriter

from reshelf import InputError
from tests.ingest.helpers import EXPECTED_ROWS, FIELDS


def test_import_reads_selected_sheet_below_title_rows(cli_shop):
    path, refund = cli_shop.workspace / "log.xlsx", (EXPECTED_ROWS[2][0], "refund")
    with xlsxwriter.Workbook(path, {"default_date_format": "dd/mm/yy", "remove_timezone": True}) as workbook:
        sheet = workbook.add_worksheet("March")
        sheet.write("A2", "Our orders")
        for number, row in enumerate([FIELDS, *EXPECTED_ROWS, (*refund, 85123, 17850), ["Total"]], 3):
            sheet.write_row(number, 0, row)
        workbook.add_worksheet("Notes").write("A1", "Ask the shop")
        workbook.add_worksheet("April").write_row(0, 0, FIELDS)
    with pytest.raises(InputError, match="March, April with --sheet"):
        cli_shop.run_json("import", path)
    report = cli_shop.run_json("import", path, "--sheet", "March")
    assert cli_shop.export_events(*FIELDS) == [*EXPECTED_ROWS, (*refund, "85123", "17850", None, None)]
    assert "line 9: time: 'Total'" in report["first_rejection"]
