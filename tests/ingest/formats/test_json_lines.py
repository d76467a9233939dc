import json

import polars as pl
import pytest

from reshelf import InputError

RECORD = b'{"time": "2024-01-01", "item": "a", "user": "u"}'


@pytest.mark.parametrize("extra_line", ["", "a broken line"])
def test_import_preserves_digits_of_numeric_json_ids(cli_shop, extra_line):
    cli_shop.import_content(
        '{"time": 1.7e9, "item": 1.10, "user": 36638696.4029295753, "order": 5.0}\n' + extra_line, name="events.jsonl"
    )
    assert cli_shop.export_events("item", "user", "order") == [("1.10", "36638696.4029295753", "5")]


def test_import_rejects_only_invalid_json_lines(cli_shop):
    valid = '{"time": 1700000000, "type": "view", "product": {"id": 12345678901234567891}, "user": "u", "price": NaN}'
    lines = [valid, "", '{"time": ', "[1]", '{"a":' * 50_000 + "1" + "}" * 50_000, valid.replace('"u"', "7")]
    report = cli_shop.import_content("\n".join(lines), name="events.jsonl")
    assert pl.read_csv(report["rejected_file"])["line"].to_list() == [3, 4, 5]
    assert cli_shop.export_events("item", "user") == [("12345678901234567891", "u"), ("12345678901234567891", "7")]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"time": "2024-01-01", "user": "u", "item": ["a", "b"]}', "'item': expected one id per row"),
        ('{"hits": {"hits": null}}', "no line contains a JSON object"),
    ],
)
def test_import_rejects_json_when_structure_is_unsupported(cli_shop, content, message):
    with pytest.raises(InputError, match=message):
        cli_shop.import_content(content, name="events.json")


@pytest.mark.parametrize("indent", [None, 2])
def test_import_reads_json_array_across_buffer_boundaries(cli_shop, small_batches, monkeypatch, indent):
    monkeypatch.setattr("reshelf.ingest.formats.json_lines.READ_CHARACTERS", 7)
    expected = [(f'{index}],"',) for index in range(30)]
    records = [{"time": 1_700_000_000, "item": item, "user": "u"} for (item,) in expected]
    cli_shop.import_content(json.dumps(records, indent=indent), name="events.json")
    assert cli_shop.export_events("item") == expected


@pytest.mark.parametrize("ending", [b"", b",", b",]", b" {}]", b"] x"])
def test_import_rejects_malformed_json_array(cli_shop, ending):
    with pytest.raises(InputError, match="not valid JSON"):
        cli_shop.import_content(b"[" + RECORD + ending, name="events.json")
