"""Erasure and retention in `rejected/`."""

import pytest

from reshelf import Shop
from tests.store.helpers import configure_store, find_files_containing

ADA = "ada@example.test"


def import_with_rejections(shop, directory, user=ADA):
    path = directory / "events.csv"
    rows = [f"2024-01-01,view,a,{user}", "never,view,a,bob", f"never,view,Müsli,{user}"]
    path.write_text("\n".join(["time,type,item,user", *rows, ""]))
    return shop.import_files(path).rejected_file


@pytest.mark.parametrize(
    ("corrupt", "keeps_other_rows"),
    [
        (lambda content: content.decode().encode("cp1252"), True),
        (lambda content: content[:-12], True),
        (lambda content: content.replace(b'""', b'"'), True),
        (lambda content: content.partition(b"\n")[2], True),
        (lambda content: content + f"a,1,b,c,{ADA}\n".encode(), True),
        (lambda content: content.decode().encode("utf-16"), False),
    ],
)
def test_forget_erases_id_when_rejected_file_is_corrupt(tmp_path, corrupt, keeps_other_rows):
    with Shop(tmp_path / "shop") as shop:
        path = import_with_rejections(shop, tmp_path)
        path.write_bytes(corrupt(path.read_bytes()))
        assert shop.forget(ADA) == 1
    assert find_files_containing(shop.directory, "ada@") == []
    assert b"bob" in path.read_bytes() if keeps_other_rows else not path.exists()


def test_forget_removes_rejected_file_when_encoding_hides_the_id(tmp_path):
    with Shop(tmp_path / "shop") as shop:
        path = import_with_rejections(shop, tmp_path, "jürgen")
        path.write_bytes(path.read_text().encode("cp1252"))
        assert shop.forget("jürgen") == 1
    assert not path.exists()


@pytest.mark.parametrize("clean_up", [lambda shop: shop.forget("nobody"), Shop.maintain])
def test_cleanup_removes_temporary_rejected_file(tmp_path, clean_up):
    with Shop(tmp_path / "shop") as shop:
        path = import_with_rejections(shop, tmp_path)
        path.with_name(f".{path.name}.0123.draft").write_bytes(path.read_bytes())
        clean_up(shop)
        assert list(path.parent.iterdir()) == [path]


def test_retention_removes_expired_visitors_and_old_rejected_files(tmp_path):
    (tmp_path / "shop").mkdir()
    configure_store(tmp_path / "shop", retention_days=30)
    with Shop(tmp_path / "shop") as shop:
        path = import_with_rejections(shop, tmp_path)
        path.with_name("2024-01-01-000000-abcd.csv").write_bytes(path.read_bytes())
        shop.maintain(force=True)
    assert find_files_containing(shop.directory, ADA) == []
    assert find_files_containing(shop.directory, "bob") == [path.name]
