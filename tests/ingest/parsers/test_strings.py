import pandas as pd
import pytest

from reshelf import InputError
from reshelf.ingest.importer import import_files
from reshelf.store.event_log import EventLog


def test_import_restores_float_ids_unless_digits_are_lost(cli_shop):
    frame = pd.DataFrame({"time": 1.7e9, "item": [1, "b"], "user": [17850, None], "session": "s"})
    import_files(EventLog(cli_shop.directory), frame)
    assert cli_shop.export_events("item", "user") == [("1", "17850"), ("b", None)]
    assert cli_shop.import_content(frame.to_csv())["duplicates"] == 2
    with pytest.raises(InputError, match="lost digits"):
        import_files(EventLog(cli_shop.directory), frame.assign(user=1234567890123456789.0))
