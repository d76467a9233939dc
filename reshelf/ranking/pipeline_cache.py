"""The loaded pipelines of an open shop.

A pipeline is loaded at its first request (`get_serving_pipeline`), when it gets another model (`synchronize`), and
before a rebuilt state replaces the current one (`prepare`).
"""

import logging
from collections.abc import Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

from reshelf.api.config import PipelineSpec
from reshelf.api.registry import allow_imports
from reshelf.api.requests import Objective
from reshelf.candidates.registry import SOURCES
from reshelf.errors import ComponentNotFoundError, StoreError
from reshelf.features.registry import FEATURE_REGISTRY
from reshelf.ranking.pipeline import DEFAULT_PIPELINE, FALLBACK_PIPELINE, Pipeline
from reshelf.rerank.registry import RERANKERS
from reshelf.state.online_state import OnlineState
from reshelf.store.model_store import ModelStore

# Applying an import of this many events to the state blocks a request for tens of milliseconds.
MAX_INLINE_IMPORT_EVENTS = 20_000

logger = logging.getLogger("reshelf")


class LoadedPipelines(NamedTuple):
    """A loaded model is mapped to the item indices of one state, so a rebuilt state needs its own pipelines."""

    state: OnlineState | None
    pipelines: dict[str, Pipeline]


class PipelineCache:
    """Returns pipelines by name, each with its newest valid model.

    Args:
        configured_specs: The `pipelines` table of reshelf.toml. An invalid entry raises `InputError`.
        background: Load each new model in a thread, while the previous one keeps serving.
    """

    def __init__(
        self, model_store: ModelStore, configured_specs: Mapping[str, PipelineSpec], background: bool = False
    ) -> None:
        self._model_store, self._configured_specs = model_store, configured_specs
        # `_prepared` is for a rebuilt state, and becomes `_serving` when that state does.
        self._serving = self._prepared = LoadedPipelines(None, {})
        self._executor = ThreadPoolExecutor(1, "reshelf-models") if background else None
        self._last_reload: Future[None] | None = None
        for registry in (SOURCES, RERANKERS, FEATURE_REGISTRY):
            registry.import_classes()
        with allow_imports():
            for name in configured_specs:
                self.check_pipeline(name)

    def get_serving_pipeline(self, name: str | None, objective: Objective, state: OnlineState) -> Pipeline:
        """Return the pipeline `name`, by default `default`, or the fallback if it has no model for `objective`.

        Raises:
            NotTrainedError: A pipeline other than `default` needs training and has no model at all.
        """
        pipeline = self.get_pipeline(name or DEFAULT_PIPELINE, state)
        if pipeline.can_serve(objective):
            return pipeline
        pipeline.require_model(f"{name} has no model yet: run `reshelf train SHOP --pipeline {name}`")
        return self.get_pipeline(FALLBACK_PIPELINE, state)

    def get_pipeline(self, name: str, state: OnlineState) -> Pipeline:
        """Return the pipeline `name`, loading it on first use. `state` is the one last passed to `synchronize`."""
        pipelines = self._serving.pipelines
        if name not in pipelines:
            # `setdefault` keeps a version that `_reload_pipeline` stored in the meantime.
            pipelines.setdefault(name, self._load_pipeline(name, state))
        return pipelines[name]

    def synchronize(self, state: OnlineState, retrained_names: Iterable[str]) -> None:
        """Switch to the pipelines of `state`, and reload or evict those that have another model."""
        if state is not self._serving.state:
            self._serving = self._prepared if state is self._prepared.state else LoadedPipelines(state, {})
        for name in retrained_names:
            if self._executor:
                self._last_reload = self._executor.submit(self._reload_pipeline, name)
            else:
                self._serving.pipelines.pop(name, None)

    def prepare(self, state: OnlineState) -> None:
        """With `background`, load the pipelines in use for a rebuilt `state`, and block until they are loaded."""
        if self._executor:
            self._executor.submit(self._preload_pipelines, state).result()

    def check_pipeline(self, name: str) -> None:
        """Raise `InputError` for an invalid definition. A trained pipeline whose plug-in is missing falls back."""
        self._create_untrained(name)

    def load_current_reranker(self, name: str) -> Pipeline:
        """Load the current version for model selection, without state and sources, which would double the memory."""
        pipeline = self._load_pipeline(name, OnlineState())
        pipeline.sources = {}
        return pipeline

    @property
    def is_loading(self) -> bool:
        return self._last_reload is not None and not self._last_reload.done()

    def close(self) -> None:
        if self._executor:
            self._executor.shutdown(cancel_futures=True)

    def _load_pipeline(self, name: str, state: OnlineState) -> Pipeline:
        """Return the newest version that loads, the fallback if a plug-in is missing, or the untrained pipeline."""
        untrained = self._create_untrained(name)
        try:
            versions = self._model_store.list_versions(name) if untrained.needs_training else []
        except StoreError as error:
            logger.error("%s", error)
            return untrained
        for version in versions:
            try:
                return Pipeline.load(self._model_store, name, version, state)
            except ComponentNotFoundError as error:
                return self._create_fallback(name, error)
            except StoreError as error:
                logger.error("%s; the previous version serves, if there is one", error)
            except Exception:  # The checksums cover neither the manifest itself nor a plug-in's code.
                cause = "is corrupt, or needs a column or parameter that a plug-in no longer has"
                logger.exception("version %s of %s %s; the previous version serves, if any", version, name, cause)
        return untrained

    def _preload_pipelines(self, state: OnlineState) -> None:
        names = list(self._serving.pipelines)  # A copy, because requests add entries concurrently.
        self._prepared = LoadedPipelines(state, {name: self._load_pipeline(name, state) for name in names})

    def _reload_pipeline(self, name: str) -> None:
        # `_serving` and `_prepared` can be the same object, which is reloaded once.
        for state, pipelines in {id(loaded): loaded for loaded in (self._serving, self._prepared)}.values():
            if state is not None and (pipeline := self._load_pipeline(name, state)).version is not None:
                pipelines[name] = pipeline
                logger.info("version %s of %s serves", pipeline.version, name)

    def _create_untrained(self, name: str) -> Pipeline:
        try:
            return Pipeline.from_name(name, self._configured_specs)
        except ComponentNotFoundError as error:
            if name not in self._model_store.list_pipelines():
                raise
            return self._create_fallback(name, error)

    def _create_fallback(self, name: str, error: ComponentNotFoundError) -> Pipeline:
        logger.error("cannot load the model of %s, so %s serves: %s", name, FALLBACK_PIPELINE, error)
        return Pipeline.from_name(FALLBACK_PIPELINE, self._configured_specs)
