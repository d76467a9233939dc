import pytest


def test_import_infers_purchases_and_refunds_from_order_lines(cli_shop):
    cli_shop.import_content(
        "InvoiceNo,StockCode,Description,Quantity,InvoiceDate,UnitPrice,CustomerID\n"
        "1,a,Lantern,6,2024-01-01 08:00,2.5,u\nC2,a,,-2,2024-01-02 08:00,2.5,u\n3,b,Mug,1,2024-01-03 08:00,4,\n"
    )
    assert cli_shop.export_events("type", "quantity", "order") == [
        ("purchase", 6, "1"),
        ("refund", 2, "C2"),
        ("purchase", 1, "3"),
    ]
    assert cli_shop.export_events("user", "session")[-1] == (None, "3")
    assert cli_shop.export_items() == [{"item": "a", "description": "Lantern"}, {"item": "b", "description": "Mug"}]


def test_import_keeps_distinct_items_that_share_tracker_event_id(cli_shop):
    report = cli_shop.import_content("event_id,time,sku,user\n" + "".join(f"e,2024-01-01,{item},u\n" for item in "aba"))
    assert (report["kept"], report["duplicates"]) == (2, 1)


def test_import_keeps_distinct_order_lines_that_share_id(cli_shop):
    lines = "Id,Created at,SKU,Customer,Quantity\n9,2024-01-01,a,u,1\n9,2024-01-01,b,u,1\n9,2024-01-01,b,u,1\n"
    assert [cli_shop.import_content(lines)["kept"] for _ in range(2)] == [2, 0]
    assert cli_shop.export_events("item") == [("a",), ("b",)]


def test_import_shifts_zero_based_positions(cli_shop):
    cli_shop.import_content(
        "time,type,item,user,position\n" + "".join(f"2024-01-01,impression,{n},u,{n}\n" for n in range(3))
    )
    assert cli_shop.export_events("position") == [(1,), (2,), (3,)]


def test_import_nullifies_position_zero_outside_list(cli_shop):
    rows = ["impression,a,1", "impression,b,2", "view,a,0", "cart,a,0"]
    cli_shop.import_content("time,user,type,item,position\n" + "".join(f"2024-01-01,u,{row}\n" for row in rows))
    assert cli_shop.export_events()["position"].to_list() == [1, 2, None, None]


@pytest.mark.parametrize("session_column", ["session", "unused"])
def test_import_assigns_whole_session_to_user_after_login(cli_shop, session_column):
    cli_shop.import_content(
        f"time,type,item,customer_id,visitor_id,{session_column}\n"
        "2024-01-01 10:00,view,a,,phone,s1\n"
        "2024-01-01 10:01,view,b,,laptop,s2\n"
        "2024-01-01 10:02,buy,a,ann,phone,s1\n"
        "2024-01-03 10:00,view,c,,phone,s3\n"
    )
    assert cli_shop.export_events("item", "user") == [("a", "ann"), ("b", "laptop"), ("a", "ann"), ("c", "phone")]
