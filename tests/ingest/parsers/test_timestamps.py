from datetime import datetime

import pytest

from reshelf import InputError


@pytest.mark.parametrize(("time_format", "expected_month"), [("day-first", 4), ("month-first", 3), ("%d/%m/%Y", 4)])
def test_import_requires_time_format_when_dates_are_ambiguous(cli_shop, time_format, expected_month):
    content = "time,item,user\n03/04/2024,a,u\n"
    with pytest.raises(InputError, match=r"03/04/2024.*--time-format"):
        cli_shop.import_content(content)
    cli_shop.import_content(content, "--time-format", time_format)
    assert cli_shop.export_events()["time"].dt.month().to_list() == [expected_month]


def test_import_applies_timezone_when_time_has_no_offset(cli_shop):
    times = ["2024-01-01 12:00:00", "2024-07-01 12:00:00.5", "2024-07-02T12:00:00Z", "2024-03-31 02:30:00"]
    content = "time,item,user\n" + "".join(f"{time},a,u\n" for time in times)
    report = cli_shop.import_content(content, "--timezone", "Europe/Berlin")
    assert cli_shop.export_events()["time"].dt.to_string("%H:%M%.f").to_list() == ["11:00", "10:00.500", "12:00"]
    assert report["rejected"] == 1  # 02:30 does not exist on that day, because daylight saving time starts.


def test_import_matches_fromisoformat_when_iso_formats_are_mixed(cli_shop):
    times = [
        f"2024-05-{day:02}{separator}07:08:09{fraction}{zone}"
        for day, separator in [(1, "T"), (2, " ")]
        for fraction in (".123", "", ".1", ".123456", ".12345")
        for zone in ("+02:00", "Z", "-02:00", "+0530", "+01")
    ]
    cli_shop.import_content("time,item,user\n" + "".join(f"{time},{time},u\n" for time in times))
    assert dict(cli_shop.export_events("item", "time")) == {time: datetime.fromisoformat(time) for time in times}
