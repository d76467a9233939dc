import pytest

from reshelf.cli import main


def run_main(monkeypatch, *arguments):
    """Return the argument of `sys.exit`: a status or an error message."""
    monkeypatch.setattr("sys.argv", ["reshelf", *arguments])
    with pytest.raises(SystemExit) as exit_info:
        main()
    return exit_info.value.code


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        ("evaluate shop --k many", "--k"),
        ("train", "SHOP"),
        ("trian shop", "trian"),
        ("check nowhere", "not a shop"),
        (f"import {__file__} shop", "the shop is the first argument"),
    ],
)
def test_main_exits_with_one_line_when_arguments_are_invalid(monkeypatch, arguments, expected_text):
    message = run_main(monkeypatch, *arguments.split())
    assert expected_text in message
    assert "\n" not in message


def test_main_prints_help_when_arguments_are_omitted(monkeypatch, capsys):
    assert run_main(monkeypatch) == 0
    assert "evaluate" in capsys.readouterr().out
