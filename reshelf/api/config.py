"""A shop's `reshelf.toml`. Every key is optional, and an unknown one is an error."""

import os
import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta

from reshelf.api.requests import Rules
from reshelf.errors import InputError
from reshelf.events.validation import convert_fields

T = TypeVar("T")
CONFIG_FILE_NAME = "reshelf.toml"
SERVER_URL_PATTERN = r"https?://(?:[^/?#\[\]]*@)?(?:[\w.-]+|\[[\da-fA-F:]+\])(?::(\d{1,5}))?(?:/[^@?#]*)?"
# The pipeline name that keeps the input order.
ORIGINAL = "original"


class Section(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    pass


class PipelineSpec(Section):
    """The definition of a pipeline. Each component is a table of `method` and parameters.

    Attributes:
        sources: By name. `method` defaults to the name.
        features: Further feature groups, likewise. UNSET keeps the key out of a model's manifest.
        reranker: A table, or only the method's name.
        unguarded: Disables the relevance constraint, so that a weak query match can pass a strong one.
    """

    sources: dict[str, dict[str, Any]] = {}
    features: dict[str, dict[str, Any]] | msgspec.UnsetType = msgspec.UNSET
    reranker: str | dict[str, Any] | None = None
    unguarded: bool = False


class ServingConfig(Section):
    """`reshelf serve` retrains every `retrain_hours`. 0 disables that."""

    retrain_hours: Annotated[float, Meta(ge=0)] = 24


Label = Annotated[str, Meta(pattern=r"^[\w.+-]{1,100}\Z")]


class ArmConfig(Section):
    """One arm of an A/B test. New visitors are assigned in proportion to `weight`."""

    pipeline: str = "default"
    weight: Annotated[float, Meta(ge=0, le=1e9)] = 1.0
    rules: Rules | None = None


class ExperimentConfig(Section):
    """An A/B test. The first arm is the control."""

    name: Label
    arms: Annotated[dict[Label, ArmConfig], Meta(min_length=2, max_length=20)]

    def __post_init__(self) -> None:
        if not any(arm.weight for arm in self.arms.values()):
            raise ValueError("at least one arm needs a weight above 0")


class SearchConfig(Section):
    """Without a `url`, the embedded engine is used. `fields` maps item fields to document fields."""

    url: str | None = None
    index: str | Annotated[list[str], Meta(min_length=1)] = "products"
    id_field: str | None = None
    fields: dict[str, str] = {}
    window: Annotated[int, Meta(ge=1, le=1_000)] = 100
    timeout: Annotated[float, Meta(gt=0, le=3_600)] = 3.0
    pipeline: str | None = None
    language: str = "english"
    ca_certs: str | None = None

    def __post_init__(self) -> None:
        # The message omits the URL, which may hold a password.
        if self.url is not None and not (
            (parts := re.fullmatch(SERVER_URL_PATTERN, self.url)) and int(parts[1] or 0) < 2**16
        ):
            raise InputError("the search URL is not http[s]://[USER:PASSWORD@]HOST[:PORT], with the password %-encoded")

    @property
    def indices(self) -> list[str]:
        return [name.strip() for name in self.index.split(",")] if isinstance(self.index, str) else self.index

    def with_overrides(self, url: str | None, index: str | None) -> "SearchConfig":
        """Return a copy in which the arguments, or else the environment variables, replace `url` and `index`."""
        url = url or os.environ.get("RESHELF_SEARCH_URL") or self.url
        return msgspec.structs.replace(
            self, url=url, index=index or os.environ.get("RESHELF_SEARCH_INDEX") or self.index
        )


class StoreConfig(Section):
    retention_days: Annotated[float, Meta(gt=0, le=100_000)] | None = None
    url: str | None = None  # of the Redis or Valkey server that replicas share
    archive: str | None = None  # the directory or fsspec URL of the blob store; the shop's directory by default
    check_persistence: bool = True

    def __post_init__(self) -> None:
        if self.archive is not None and self.url is None:
            raise ValueError("archive is for replicas, so it needs a url too")

    def __repr__(self) -> str:
        return "StoreConfig(...)"  # The URLs may hold credentials.

    @classmethod
    def from_directory(cls, directory: Path) -> "StoreConfig":
        """Read only the `[store]` table, for the commands that open the log without the rest of the shop."""
        return _read_config(directory, _StoreOnlyConfig).store


class _StoreOnlyConfig(msgspec.Struct):
    store: StoreConfig = msgspec.field(default_factory=StoreConfig)


class ShopConfig(Section):
    search: SearchConfig = msgspec.field(default_factory=SearchConfig)
    serving: ServingConfig = msgspec.field(default_factory=ServingConfig)
    pipelines: dict[str, PipelineSpec] = {}
    rules: Rules | None = None
    placements: dict[str, Rules] = {}
    experiment: ExperimentConfig | None = None
    shadow: bool = False
    store: StoreConfig = msgspec.field(default_factory=StoreConfig)

    @classmethod
    def from_directory(cls, directory: Path) -> "ShopConfig":
        return _read_config(directory, cls)


def _read_config(directory: Path, config_type: type[T]) -> T:
    path = directory / CONFIG_FILE_NAME
    try:
        return convert_fields(tomllib.loads(path.read_text("utf-8-sig")) if path.exists() else {}, config_type)
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None
