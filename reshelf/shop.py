"""The Python facade over one shop's directory."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar, Unpack

import polars as pl

from reshelf.api.config import ShopConfig
from reshelf.api.hooks import ServiceHooks
from reshelf.api.keywords import (
    AnalysisKeywords,
    EvaluationKeywords,
    Fields,
    Frame,
    IdLike,
    ImportInput,
    ImportKeywords,
    RankKeywords,
    RecommendKeywords,
    Rows,
    SearchKeywords,
)
from reshelf.api.requests import RankRequest, RecommendRequest, SearchRequest
from reshelf.api.responses import Ranking, Receipt, SearchRanking
from reshelf.core.forking import bind_to_process, is_inherited, mark_closed
from reshelf.errors import InputError
from reshelf.evaluation import offline
from reshelf.evaluation.data_quality.checks import get_report_warnings
from reshelf.evaluation.data_quality.summary import Check, check_log
from reshelf.events.item_updates import build_item_frame
from reshelf.events.schema import Event
from reshelf.events.validation import Rejection, convert_fields, create_batch_parser, parse_each, parse_item
from reshelf.ingest.importer import ImportReport, import_files
from reshelf.ranking.impression_logging import EventSink, log_ranking, log_shown_list
from reshelf.ranking.pipeline import Pipeline
from reshelf.ranking.pipeline_cache import MAX_INLINE_IMPORT_EVENTS, PipelineCache
from reshelf.ranking.ranker import Ranker
from reshelf.replay.timeline import Timeline
from reshelf.search.result_backfill import build_backfilled_timeline
from reshelf.search.searcher import Searcher
from reshelf.state.manager import StateManager
from reshelf.state.online_state import OnlineState
from reshelf.store.erasure import erase_visitors
from reshelf.store.event_log import EventLog
from reshelf.store.model_store import ModelStore
from reshelf.training import trainer
from reshelf.training.executor_factory import open_executor_factory

if TYPE_CHECKING:
    from reshelf.evaluation.analysis import Analysis

T = TypeVar("T")


class Shop:
    """A shop's event log, catalog and models. Use it as a context manager, or call `close`.

    Threads may share an instance, and several processes may open the same directory. Every method raises `InputError`
    for an invalid argument, and `StoreError` if the shop cannot be read or written.

    Args:
        directory: Holds the shop's files and its optional `reshelf.toml`. It is created if it does not exist.
        background: Load new models and large imports in the background, while requests use the current ones.
        search_url: Overrides `search.url`.
        search_index: Overrides `search.index`.
        hooks: Set by the HTTP service.

    Raises:
        ForkError: The process was forked while its parent had a shop open, or after the parent used Polars.
    """

    def __init__(
        self,
        directory: str | os.PathLike[str],
        *,
        background: bool = False,
        search_url: str | None = None,
        search_index: str | None = None,
        hooks: ServiceHooks | None = None,
    ) -> None:
        bind_to_process(self)
        hooks = hooks or ServiceHooks()
        self.directory = Path(directory)
        self.config = ShopConfig.from_directory(self.directory)
        self.log = EventLog(self.directory, self.config.store, hooks.compact_externally)
        self.models = ModelStore(self.log, keeps_rollbacks=hooks.keeps_rollbacks)
        self._pipelines = PipelineCache(self.models, self.config.pipelines, background)
        self._ranker = Ranker(self._pipelines, self.config, self.log)
        self._lock = threading.RLock()
        self._state_manager = StateManager(
            self.log, self._lock, self._ranker.prepare, MAX_INLINE_IMPORT_EVENTS if background else None
        )
        search_config = self.config.search.with_overrides(search_url, search_index)
        self.searcher = Searcher(
            search_config, self.log, self._lock_state, self._ranker.rank_offers, hooks.on_search_failure
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Finish the maintenance that is due, and release the files and threads."""
        if is_inherited(self):  # Reached through a method bound before the fork, as by atexit.
            return
        self._state_manager.close()
        self._pipelines.close()
        self.searcher.close()
        self.log.close()
        mark_closed(self)

    def observe(self, events: Rows, *, strict: bool = True) -> Receipt:
        """Store events durably. They count from the next request on, in every process.

        Args:
            events: Mappings or a frame with the fields of `Event`.
            strict: Raise `InputError` and store nothing if an event is invalid. False stores the valid ones.

        Returns:
            The numbers of stored and duplicate events, and the reason for each rejected one.
        """
        valid, rejected = _parse_batch("events", events, create_batch_parser(), strict)
        stored = self.log.append(valid) if valid else []
        self._state_manager.schedule_maintenance()
        return Receipt(len(stored), len(valid) - len(stored), rejected)

    def update_items(self, items: Rows, *, strict: bool = True) -> Receipt:
        """Add items to the catalog, or update them. Omitted fields keep their values.

        Args:
            items: Mappings or a frame with the fields of `Item`. Other fields become attributes.
            strict: Raise `InputError` and store nothing if an item is invalid. False stores the valid ones.

        Returns:
            The number of stored items, and the reason for each rejected one.
        """
        valid, rejected = _parse_batch("items", items, parse_item, strict)
        if valid:
            self.log.append_record("items", valid)
        self._state_manager.schedule_maintenance()
        return Receipt(len(valid), 0, rejected)

    def get_catalog(self) -> pl.DataFrame:
        """Return the current catalog, one row per item, sorted by `item`.

        Returns:
            The item fields except `time`, then a string column for each attribute. Values that were never set are
            null. Items that are out of stock or deleted are included, and marked by `in_stock` and `deleted`.
        """
        return build_item_frame(self.searcher.get_catalog_items()).sort("item")

    def import_files(
        self,
        events: ImportInput | Sequence[ImportInput] | None = None,
        items: ImportInput | Sequence[ImportInput] | None = None,
        **options: Unpack[ImportKeywords],
    ) -> ImportReport:
        """Import events and a catalog in one transaction. Rows that the shop already has are skipped.

        Args:
            events: A file, directory, glob, pandas or Polars frame, or a list of them.
            items: The same, for the catalog.
            **options: `columns`, `types`, `type`, `timezone`, `time_format`, `decimal`, `encoding` and `sheet`, for
                a file that is ambiguous without them.

        Returns:
            The numbers of kept, duplicate, ignored and rejected rows.

        Raises:
            InputError: A file is unreadable or ambiguous, or has no valid row. Nothing is stored.
        """
        return import_files(self.log, events, items, **options)

    def check(self) -> Check:
        """Return statistics of the log, the objectives and factors that it supports, and its data quality issues."""
        return check_log(self.log)

    def analyze(self, **options: Unpack[AnalysisKeywords]) -> "Analysis":
        """Estimate which factors are associated with clicks and purchases.

        Args:
            **options: `max_rows` is the size of the sample of a larger log, and `seed` fixes the random draws.

        Returns:
            Findings and tables. Its `save` writes an HTML report.
        """
        from reshelf.evaluation.analysis import analyze  # Imported late, because SciPy is slow to load.

        return analyze(self.log, **options)

    def rank(self, items: Iterable[IdLike | Fields] | Frame, **options: Unpack[RankKeywords]) -> Ranking:
        """Reorder a list for a visitor.

        Args:
            items: Ids, or mappings with `item` and optionally `price`, `list_price` and `score`.
            **options: Any of these, which `recommend` and `search` also take.
                user, session, anonymous_id: The visitor's ids.
                events: Inline events of the session. They count for this request, and are not stored.
                query: The search text.
                time: The time of the request. Defaults to now.
                pipeline: The pipeline's name. Defaults to the visitor's A/B arm, or to `default`.
                shown: Log the list, with this many leading items as impressions. If that fails, `list` is None.
                placement: The list's location on the site. It is logged, and selects business rules.
                rules: Business rules for this request, in addition to those of `reshelf.toml`.
                explain: Add `explanations`.

        Returns:
            The distinct items, best first, without those that are out of stock or removed by a rule.

        Raises:
            NotTrainedError: A pipeline other than `default` has no model yet.
        """
        return self.handle_rank(convert_fields({"items": items, **options}, RankRequest))

    def recommend(
        self,
        k: int = 10,
        *,
        goal: Literal["purchase", "view"] = "purchase",
        item: IdLike | None = None,
        **options: Unpack[RecommendKeywords],
    ) -> Ranking:
        """Recommend items to a visitor.

        Args:
            k: The number of items.
            goal: The interaction to predict.
            item: The item whose page is being viewed. It is not recommended.
            **options: Those of `rank`, and `cart`: item ids to find complements for, which are not recommended.

        Returns:
            `k` items, best first, or fewer if the shop has no more that are eligible.

        Raises:
            NotTrainedError: A pipeline other than `default` has no model yet.
        """
        return self.handle_recommend(convert_fields({"k": k, "goal": goal, "item": item, **options}, RecommendRequest))

    def search(self, query: str, k: int = 10, **options: Unpack[SearchKeywords]) -> SearchRanking:
        """Search the catalog, and rerank the leading matches for a visitor.

        Args:
            query: The search text. It has no syntax, and a blank one matches every item.
            k: The page size.
            **options: Those of `rank`, `offset` for a later page, and `filters` with any of `category`, `brand`,
                `color`, `min_price` and `max_price`.

        Returns:
            One page of results, and the total number of matches.

        Raises:
            EngineError: The search server is unreachable or rejected the request.
            NotTrainedError: A pipeline other than `default` has no model yet.
        """
        events: list[Event] = []
        ranking = self.searcher.search(
            convert_fields({"query": query, "k": k, **options}, SearchRequest), events.extend
        )
        if events:
            log_shown_list(ranking, events, self.log.append)
        return ranking

    def train(self, pipeline: str = "default", *, cluster: str | None = None) -> trainer.Training:
        """Fit a pipeline on the whole log and store its model. Requests are served meanwhile.

        Args:
            pipeline: The pipeline's name.
            cluster: The address of a Dask scheduler. None trains in this process.

        Returns:
            The version that serves, and the result of model selection for each objective.

        Raises:
            NotTrainedError: The log has too little data for a pipeline other than `default`.
        """
        current = self._pipelines.load_current_reranker(pipeline) if self.models.list_versions(pipeline) else None
        untrained = Pipeline.from_name(pipeline, self.config.pipelines)
        with open_executor_factory(cluster) as create_executor:
            return trainer.train_pipeline(
                self.log, self.build_timeline(), self.models, untrained, current, create_executor
            )

    def evaluate(
        self,
        pipelines: str | Sequence[str] | None = None,
        *,
        cluster: str | None = None,
        **options: Unpack[EvaluationKeywords],
    ) -> offline.Evaluation:
        """Fit pipelines on the earlier events and test them on the later ones. Stored models are not used or changed.

        Args:
            pipelines: Their names. Defaults to `default` and `rules`. Baselines are always included.
            cluster: The address of a Dask scheduler. None evaluates in this process.
            **options: The options of `reshelf evaluate`.

        Returns:
            Metrics with confidence intervals, and paired comparisons. Its `save` writes an HTML report.

        Raises:
            NotTrainedError: The training events are too few for a pipeline other than `default`.
        """
        config = offline.EvaluationConfig.from_options({"pipelines": pipelines, **options})
        with open_executor_factory(cluster) as create_executor:
            result = offline.evaluate(self.build_timeline(), config, self.config.pipelines, create_executor)
        result.remarks.extend(get_report_warnings(self.log))
        return result

    def tune(
        self, pipeline: str, *, name: str | None = None, trials: int = 30, **options: Unpack[EvaluationKeywords]
    ) -> offline.Tuning:
        """Search a pipeline's parameters on a validation window, and write the best to `reshelf.toml`.

        Args:
            pipeline: The pipeline's name.
            name: The name of the tuned pipeline. Defaults to `PIPELINE-tuned`.
            trials: The number of parameter sets to try.
            **options: As in `evaluate`.

        Returns:
            The trials, and a comparison of the tuned and the original pipeline on the test events.
        """
        config = offline.EvaluationConfig.from_options({"pipelines": pipeline, **options})
        name = name or f"{pipeline}-tuned"
        return offline.tune(self.build_timeline(), config, self.config.pipelines, self.directory, name, trials)

    def feature_rows(
        self, task: str, *, pipeline: str = "default", max_cases: int = 5_000, cluster: str | None = None
    ) -> pl.DataFrame:
        """Export labeled features for a model of your own.

        Args:
            task: An evaluation task, such as `lists` or `purchase`.
            pipeline: Provides the candidates, the sources' scores and further feature groups.
            max_cases: The number of latest requests to export.
            cluster: The address of a Dask scheduler. None computes in this process.

        Returns:
            A row for each request and item, with its `label` and its features at the time of the request.
        """
        untrained = Pipeline.from_name(pipeline, self.config.pipelines)
        with open_executor_factory(cluster) as create_executor:
            return offline.export_feature_rows(self.build_timeline(), task, untrained, max_cases, create_executor)

    def build_timeline(self) -> Timeline:
        """Return the log as training replays it, with result lists backfilled for the searches that have none."""
        return build_backfilled_timeline(self.log, self.searcher)

    def roll_back(self, pipeline: str = "default") -> str:
        """Serve a pipeline's previous model. Scheduled retraining skips the pipeline until the next `train`.

        Returns:
            The version that now serves.

        Raises:
            InputError: The pipeline has no earlier model.
        """
        version = self.models.roll_back(pipeline)
        self.log.append_record("model", pipeline)
        return version

    def forget(self, *users: str, sessions: Sequence[str] = (), anonymous_ids: Sequence[str] = ()) -> int:
        """Permanently erase visitors from everything that the shop stores.

        Args:
            *users: User ids. Their anonymous events on the same devices and sessions are erased too.
            sessions: Session ids, whose events without a user are erased.
            anonymous_ids: Device ids, likewise.

        Returns:
            The number of erased events.
        """
        erased_count = erase_visitors(self.log, users, sessions, anonymous_ids)
        self.searcher.pagination.evict_erased()
        self._state_manager.wait_for_rebuild()
        return erased_count

    def maintain(self, *, force: bool = False) -> None:
        """Compact the log, apply retention and write a snapshot. An open shop also does this in the background.

        Args:
            force: Run every step, and not only those that are due.
        """
        self._state_manager.run_maintenance(force=force)

    def synchronize(self) -> bool:
        """Apply new log records now, ahead of the next request. Return False while a background load is running."""
        with self._lock:
            return not (self._sync_state().is_outdated or self._pipelines.is_loading)

    def handle_rank(self, request: RankRequest, sink: EventSink | None = None) -> Ranking:
        """Serve a validated request. A `sink` receives the events of a `shown` list in place of the log."""
        with self._lock:
            result = self._ranker.rank(request, self._sync_state())
        return log_ranking(request, result, sink or self.log.append)

    def handle_recommend(self, request: RecommendRequest, sink: EventSink | None = None) -> Ranking:
        with self._lock:
            result = self._ranker.recommend(request, self._sync_state())
        return log_ranking(request, result, sink or self.log.append)

    @contextmanager
    def _lock_state(self) -> Iterator[OnlineState]:
        with self._lock:
            yield self._sync_state()

    def _sync_state(self) -> OnlineState:
        state, retrained = self._state_manager.sync_state()
        self._pipelines.synchronize(state, retrained)
        return state


def _parse_batch(
    argument_name: str, rows: Any, parse: Callable[[Any], T], strict: bool
) -> tuple[list[T], list[Rejection]]:
    valid, rejected = parse_each(rows, parse)
    if rejected and strict:
        raise InputError(f"{argument_name}[{rejected[0].index}]: {rejected[0].reason}; nothing was stored")
    return valid, rejected
