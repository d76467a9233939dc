"""Warms up a worker, so that its first request does not wait for loading."""

import gc
import logging
from contextlib import suppress
from typing import Any

from reshelf.errors import InputError, NotTrainedError
from reshelf.events.schema import Item
from reshelf.events.validation import parse_event
from reshelf.shop import Shop
from reshelf.state.online_state import OnlineState

WARMUP_EVENT = {"type": "view", "item": "-", "user": "-", "session": "-"}
RANK_OPTIONS: dict[str, Any] = {"explain": True, "rules": {"bury": {"brand": "-"}, "max_per_brand": 1}}

logger = logging.getLogger("reshelf")


def warm_up(shop: Shop) -> None:
    """Synchronize with the log, and load the models and the kernels. Nothing is stored."""
    shop.synchronize()
    scratch_state = OnlineState()
    scratch_state.apply_item_updates([Item("-", price=1.0)])
    scratch_state.apply_events(scratch_state.id_maps.encode_events([parse_event(WARMUP_EVENT)]))
    for pipeline in dict.fromkeys(_list_active_pipelines(shop)):
        try:
            _send_warmup_requests(shop, pipeline)
        except Exception:  # Other pipelines still serve, and requests for this one get the original order.
            logger.exception("warm-up of pipeline %s failed", pipeline)
    gc.freeze()  # Otherwise each full collection would traverse the id maps, blocking all requests.


def _list_active_pipelines(shop: Shop) -> list[str | None]:
    """None is a request without a pipeline. In an A/B test, the first such request loads the arm assignments."""
    config = shop.config
    arms = [arm.pipeline for arm in config.experiment.arms.values()] if config.experiment else []
    return ["rules", "default", *shop.models.list_pipelines(), *arms, config.search.pipeline, None]


def _send_warmup_requests(shop: Shop, pipeline: str | None) -> None:
    options: dict[str, Any] = {
        "user": "-",
        "session": "-",
        "query": "-",
        "events": [WARMUP_EVENT],
        "pipeline": pipeline,
    }
    with suppress(InputError, NotTrainedError):
        shop.rank([{"item": "-", "score": 1}], **options, **RANK_OPTIONS)
    with suppress(InputError, NotTrainedError):
        shop.recommend(**options)
