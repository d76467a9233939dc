import pytest

from reshelf import InputError


@pytest.mark.parametrize(
    ("price", "separator", "expected"), [("1,299", ",", 1.299), ("1,299", ".", 1299), ("1.299", ",", 1299)]
)
def test_import_requires_decimal_option_when_numbers_are_ambiguous(cli_shop, price, separator, expected):
    content = f"time;item;user;price\n2024-01-01;a;u;{price}\n"
    with pytest.raises(InputError, match="--decimal"):
        cli_shop.import_content(content)
    cli_shop.import_content(content, "--decimal", separator)
    assert cli_shop.export_events("price") == [(expected,)]
