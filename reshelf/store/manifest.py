"""One version of the manifest, decoded."""

from collections.abc import Iterable

from reshelf.store.journal.base import JournalRow
from reshelf.store.records import FILE_KINDS, REMOVAL_KINDS, Record
from reshelf.store.tombstones import Tombstones


class Manifest:
    def __init__(self, shop_id: str, manifest_version: int, rows: Iterable[JournalRow]) -> None:
        self._shop_id, self.version = shop_id, manifest_version
        self._records = list(map(Record.from_row, rows))
        self.files = self.get_records(*FILE_KINDS)
        self.files_with_ids = [record for record in self.files if record.body.has_ids]
        self.tombstones = self.build_tombstones()
        self.weight = sum(record.body.weight for record in self.files)
        # A state built before this offset contains events that have since been removed from the log.
        removals = self.get_records(*REMOVAL_KINDS)
        self.last_removal_offset = max((record.offset for record in removals if record.body.events), default=0)

    def get_records(self, *kinds: str) -> list[Record]:
        return [record for record in self._records if record.kind in kinds]

    def build_tombstones(self) -> Tombstones:
        return Tombstones(self._shop_id, (record.body for record in self.get_records("forget")))
