import polars as pl
from hypothesis import given, settings
from hypothesis import strategies as st

from reshelf.core.id_map import NONE, IdMap
from reshelf.core.packed_id_map import PackedIdMap

IDS = st.none() | st.text("ab\0é", min_size=1, max_size=4)


@settings(deadline=None, derandomize=True, max_examples=50)
@given(st.lists(IDS | st.lists(IDS, max_size=40)), st.lists(IDS), st.sampled_from([pl.String, pl.Categorical]))
def test_packed_id_map_assigns_same_indices_as_id_map(insertions, lookups, dtype):
    packed, reference, unpacked = PackedIdMap(), IdMap(), IdMap()
    for insertion in insertions:
        if isinstance(insertion, list):
            column, expected = pl.Series(insertion, dtype=dtype), list(map(reference.get_or_insert, insertion))
            assert packed.encode_column(column).tolist() == unpacked.encode_column(column).tolist() == expected
        else:
            expected = reference.get_or_insert(insertion)
            assert packed.get_or_insert(insertion) == unpacked.get_or_insert(insertion) == expected
    assert list(map(packed.find_index, lookups)) == list(map(reference.find_index, lookups))
    assert list(map(packed.get_id, range(len(packed)))) == [None, *reference.ids[1:]]


def test_packed_id_map_keeps_id_erased_when_rehashed():
    ids = PackedIdMap()
    index = ids.get_or_insert("anna")
    ids.erase_id("anna")
    ids.encode_column(pl.Series(map(str, range(1_000))))
    assert ids.find_index("anna") == NONE and ids.get_id(index) is None and b"anna" not in ids.text.tobytes()
    assert ids.get_or_insert("anna") == 1_002
