from tests.ingest.conftest import cli_shop, other_cli_shop

__all__ = ["cli_shop", "other_cli_shop"]
