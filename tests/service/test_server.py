"""The checks that `run_server` makes before it starts a worker."""

from unittest.mock import Mock

import pytest

from reshelf import InputError
from reshelf.service import server
from reshelf.service.options import ServerOptions


@pytest.fixture(autouse=True)
def granian(monkeypatch):
    """Replaces the HTTP server and the port probe, so that nothing is bound."""
    monkeypatch.setattr(server, "_probe_address", lambda options: (options.host, options.port))
    monkeypatch.setattr(server, "Granian", Mock())
    return server.Granian.return_value


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "shop.example"])
def test_run_server_requires_api_key_when_host_is_not_loopback(granian, tmp_path, host):
    with pytest.raises(InputError, match="RESHELF_API_KEY"):
        server.run_server(ServerOptions(tmp_path, host))
    granian.serve.assert_not_called()


def test_run_server_rejects_directory_when_parent_is_missing(tmp_path):
    with pytest.raises(InputError, match="unmounted does not exist"):
        server.run_server(ServerOptions(tmp_path / "unmounted" / "shop"))
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(("name", "expects_warning"), [("existing", False), ("new", True)])
def test_run_server_warns_only_when_directory_is_new(granian, tmp_path, caplog, name, expects_warning):
    (tmp_path / "existing").mkdir()
    server.run_server(ServerOptions(tmp_path / name))
    granian.serve.assert_called_once()
    assert ("the shop starts empty" in caplog.text) == expects_warning
