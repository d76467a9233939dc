from tests.ingest.conftest import cli_shop

__all__ = ["cli_shop"]
