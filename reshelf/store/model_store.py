"""Trained models in the archive: numbered versions for each pipeline, and `serving.json`, which selects one.

A version is a directory of `.npy` arrays and text files, with a manifest that holds their checksums.
"""

import hashlib
import io
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import quote, unquote

import msgspec
import numpy as np

from reshelf.errors import InputError, ModelPinnedError, StoreError
from reshelf.store.event_log import EventLog

MODEL_DIRECTORY = "models"
FORMAT = 2
MAX_KEPT_VERSIONS = 5
ROLLBACK_MARKER = "rolled-back"

ModelArrays = dict[str, Any]  # arrays and texts, by name


class ModelManifest(msgspec.Struct):
    format: int
    about: dict[str, Any]
    checksums: dict[str, str]


class ModelStore:
    """With `keeps_rollbacks`, as in scheduled retraining, `save` does not replace a model that was rolled back to."""

    def __init__(self, log: EventLog, *, keeps_rollbacks: bool = False) -> None:
        self._blob_store, self._acquire_lock = log.blob_store, log.journal.acquire_lock
        self.keeps_rollbacks = keeps_rollbacks

    def list_pipelines(self) -> list[str]:
        return sorted(filter(self.list_versions, map(unquote, self._blob_store.list_names(MODEL_DIRECTORY))))

    def list_versions(self, pipeline: str) -> list[str]:
        """Return the kept versions: the serving one first, then the earlier ones, most recent first."""
        name = f"{_get_pipeline_directory(pipeline)}/serving.json"
        content = self._blob_store.read(name)
        try:
            return [] if content is None else msgspec.json.decode(content, type=list[str])
        except msgspec.DecodeError as error:
            raise StoreError(f"{name} in {self._blob_store} is corrupt: {error}") from None

    def save(self, pipeline: str, about: dict[str, Any], parts: Mapping[str, ModelArrays]) -> str:
        """Store a new version, make it the serving one, and return it. `about` is JSON metadata for the manifest."""
        directory = _get_pipeline_directory(pipeline)
        with self._acquire_lock(MODEL_DIRECTORY):
            self.check_replaceable(pipeline)
            stored_versions = [name for name in self._blob_store.list_names(directory) if name.isdigit()]
            version = str(1 + max(map(int, stored_versions), default=0))
            self._write_model(f"{directory}/{version}", about, parts)
            kept_versions = [version, *self.list_versions(pipeline)][:MAX_KEPT_VERSIONS]
            self._write_versions(pipeline, kept_versions)
            for name in {ROLLBACK_MARKER, *stored_versions} - set(kept_versions):
                self._blob_store.remove(f"{directory}/{name}")
        return version

    def check_replaceable(self, pipeline: str) -> None:
        if self.keeps_rollbacks and ROLLBACK_MARKER in self._blob_store.list_names(_get_pipeline_directory(pipeline)):
            raise ModelPinnedError(f"{pipeline} was rolled back, so its model is pinned until `reshelf train` is run")

    def load(self, pipeline: str, version: str) -> tuple[dict[str, Any], dict[str, ModelArrays]]:
        """Return the `about` and `parts` that `save` stored. Raises `StoreError` if a file is missing or corrupt."""
        directory = f"{_get_pipeline_directory(pipeline)}/{version}"
        parts: dict[str, ModelArrays] = {}
        try:
            manifest = msgspec.json.decode(self._read_file(f"{directory}/manifest.json"), type=ModelManifest)
            if manifest.format > FORMAT:
                raise ValueError(f"expected format {FORMAT} or lower, got {manifest.format}: upgrade Reshelf")
            for file_name, checksum in manifest.checksums.items():
                content = self._read_file(f"{directory}/{file_name}")
                if hashlib.sha256(content).hexdigest() != checksum:
                    raise ValueError(f"{file_name} is corrupt: its checksum does not match")
                part, name = map(unquote, PurePosixPath(file_name).stem.split("@"))
                value = np.load(io.BytesIO(content)) if file_name.endswith(".npy") else content.decode()
                parts.setdefault(part, {})[name] = value
        except (OSError, ValueError, msgspec.DecodeError) as error:
            raise StoreError(f"cannot load version {version} of {pipeline}: {error}") from None
        return manifest.about, parts

    def roll_back(self, pipeline: str) -> str:
        """Make the previous version the serving one, and return it."""
        with self._acquire_lock(MODEL_DIRECTORY):
            if not (earlier_versions := self.list_versions(pipeline)[1:]):
                raise InputError(f"{pipeline} has no earlier model to roll back to")
            self._blob_store.write(f"{_get_pipeline_directory(pipeline)}/{ROLLBACK_MARKER}", b"")
            self._write_versions(pipeline, earlier_versions)
        return earlier_versions[0]

    def _write_versions(self, pipeline: str, versions: list[str]) -> None:
        self._blob_store.write(f"{_get_pipeline_directory(pipeline)}/serving.json", msgspec.json.encode(versions))

    def _read_file(self, name: str) -> bytes:
        with self._blob_store.open(name) as reader:
            return reader.read()

    def _write_model(self, directory: str, about: dict[str, Any], parts: Mapping[str, ModelArrays]) -> None:
        checksums = {}
        for part, arrays in parts.items():
            for name, value in arrays.items():
                extension = "txt" if isinstance(value, str) else "npy"
                file_name = f"{quote(part, safe='')}@{quote(name, safe='')}.{extension}"
                content = io.BytesIO()
                if isinstance(value, str):
                    content.write(value.encode())
                elif np.asarray(value).dtype.hasobject:
                    raise ValueError(f"{part}: {name!r}: expected a string, or an array without Python objects")
                else:
                    np.save(content, value, allow_pickle=False)
                self._blob_store.write(f"{directory}/{file_name}", content.getbuffer())
                checksums[file_name] = hashlib.sha256(content.getbuffer()).hexdigest()
        manifest = ModelManifest(FORMAT, about, dict(sorted(checksums.items())))
        manifest_json = msgspec.json.format(msgspec.json.encode(manifest))
        self._blob_store.write(f"{directory}/manifest.json", manifest_json)


def _get_pipeline_directory(pipeline: str) -> str:
    return f"{MODEL_DIRECTORY}/{quote(pipeline, safe='+').replace('.', '%2E')}"
