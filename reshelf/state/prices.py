"""How catalog updates and events set an item's `price` and `list_price`.

The catalog is authoritative for each of the two fields that it has a value for. Otherwise the value is estimated from
the reports in events, and changes only when two visitors report values on the same side of it.
"""

import numpy as np

from reshelf.core.id_map import NONE
from reshelf.core.jit import Floats, Ints, Longs, Record, Records, kernel, kernel_helper
from reshelf.events.schema import IMPRESSION, MAX_TIME_AHEAD, SESSION_TIMEOUT
from reshelf.state.catalog import NEVER, PRICE_LEVEL, ItemArrays, compute_price_level
from reshelf.state.price_history import get_price_at, insert_price

# The columns of `ItemArrays.price_reports`. A report with time 0 is empty.
LAST_REPORT = 0  # the last event with a price to arrive
NEWEST_EVENT = 1  # the event with the highest time, with or without a price
PRICE_ESTIMATOR, LIST_PRICE_ESTIMATOR = 2, 6  # the first of each estimator's four columns
# Offsets within an estimator: the estimate, whose time is the minimum for further reports to count; then the last
# report that was equal to it, higher and lower.
ESTIMATE, EQUAL, HIGHER, LOWER = range(4)


@kernel
def apply_catalog_prices(
    item_arrays: ItemArrays, items: Ints, times: Longs, prices: Floats, merged_prices: Floats
) -> None:
    """Apply resolved catalog updates, one per row.

    `prices` has each update's own price, and `merged_prices` the item's price and list price. NaN means not set.
    """
    for row, item in enumerate(items):
        status = item_arrays.status[item]
        if not np.isnan(prices[row]):
            if not status.has_catalog_price:  # Discard the history that was estimated from events.
                status.has_catalog_price, status.price_count = True, 0
            insert_price(item_arrays, item, times[row], prices[row])
            status.price = merged_prices[row, 0]
        if not np.isnan(merged_prices[row, 1]):
            status.has_catalog_list_price, status.list_price = True, merged_prices[row, 1]
        item_arrays.attributes[item, PRICE_LEVEL] = compute_price_level(item_arrays, item, status.price)


@kernel_helper
def apply_event_price(item_arrays: ItemArrays, event: Record) -> None:
    """Update the item's `first_seen`, `observed_until` and price estimates from an event."""
    item, status, reports = event.item, item_arrays.status[event.item], item_arrays.price_reports
    status.first_seen = event.time if status.first_seen == NEVER else min(status.first_seen, event.time)
    _advance_item_clock(status, reports[item, NEWEST_EVENT], event)
    if not np.isnan(event.price):
        _write_report(reports[item, LAST_REPORT], event, event.price)
        if not status.has_catalog_price:
            _estimate_price(item_arrays, event)
    # The list price estimate starts at 0, so a first list price also needs two visitors.
    is_estimated = not np.isnan(event.list_price) and not status.has_catalog_list_price
    if is_estimated and _update_estimate(reports, LIST_PRICE_ESTIMATOR, event, event.list_price):
        status.list_price = reports[item, LIST_PRICE_ESTIMATOR + ESTIMATE].price


@kernel_helper
def get_event_price(item_arrays: ItemArrays, event: Record) -> float:
    """Return the price to store in the visitor's history: the event's, their own recent report, or the catalog's.

    NaN is resolved on reading by `fill_missing_prices`, because a catalog price may still arrive.
    """
    if not np.isnan(event.price):
        return event.price
    item, status, history = event.item, item_arrays.status[event.item], item_arrays.price_history
    report = item_arrays.price_reports[item, LAST_REPORT]
    is_recent = report.time != 0 and 0 <= event.time - report.time <= SESSION_TIMEOUT
    is_superseded = status.has_catalog_price and report.time < history[item, status.price_count - 1].time <= event.time
    if is_recent and not is_superseded and not _is_from_other_visitor(report, event):
        return report.price
    return get_price_at(item_arrays.status, history, item, event.time) if status.has_catalog_price else np.nan


@kernel_helper
def _advance_item_clock(status: Record, newest: Record, event: Record) -> None:
    """Raise `observed_until` to the highest time that events of two visitors have reached."""
    if _is_from_other_visitor(newest, event):
        status.observed_until = max(status.observed_until, min(newest.time, event.time))
    if event.time > newest.time:
        _write_report(newest, event, event.price)


@kernel_helper
def _estimate_price(item_arrays: ItemArrays, event: Record) -> None:
    item, status, reports = event.item, item_arrays.status[event.item], item_arrays.price_reports
    estimate, equal = reports[item, PRICE_ESTIMATOR + ESTIMATE], reports[item, PRICE_ESTIMATOR + EQUAL]
    if status.price_count == 0:
        estimate.price, start = event.price, 0
        _write_report(equal, event, event.price)
    else:
        if event.price == estimate.price and _is_from_other_visitor(equal, event):
            status.is_price_confirmed = True
        if not _update_estimate(reports, PRICE_ESTIMATOR, event, event.price):
            return
        # A first price that only one visitor reported is overwritten, so that it cannot become the usual price.
        start = estimate.time if status.is_price_confirmed else 0
        status.is_price_confirmed = True
    insert_price(item_arrays, item, start, estimate.price)
    status.price = estimate.price
    item_arrays.attributes[item, PRICE_LEVEL] = compute_price_level(item_arrays, item, status.price)


@kernel_helper
def _update_estimate(reports: Records, estimator: int, event: Record, price: float) -> bool:
    """Add a report to the estimator, and return whether the estimate changed.

    The new estimate is the median of the old one and two visitors' reports, so it is never a single outlier.
    """
    item = event.item
    estimate, equal = reports[item, estimator + ESTIMATE], reports[item, estimator + EQUAL]
    higher, lower = reports[item, estimator + HIGHER], reports[item, estimator + LOWER]
    if event.time < estimate.time:
        return False
    if price == estimate.price:
        if _is_from_other_visitor(equal, event):
            estimate.time = max(estimate.time, min(equal.time, event.time) - MAX_TIME_AHEAD)
            # A served list logs the estimate itself, so an impression does not refute a pending report.
            if event.type != IMPRESSION:
                higher.time = lower.time = 0
        _write_report(equal, event, price)
        return False

    is_higher = price > estimate.price
    pending = higher if is_higher else lower
    if pending.time < estimate.time or not _is_from_other_visitor(pending, event):
        _write_report(pending, event, price)
        return False
    estimate.price = min(price, pending.price) if is_higher else max(price, pending.price)
    estimate.time = min(pending.time, event.time)
    higher.time = lower.time = equal.time = 0
    _write_report(equal if price == estimate.price else pending, event, price)
    return True


@kernel_helper
def _is_from_other_visitor(report: Record, event: Record) -> bool:
    """Compare visitors, or sessions if either side has no user or anonymous id. False for an empty report."""
    if report.time == 0:
        return False
    visitor = event.user or event.anonymous_id
    if report.user != NONE and visitor != NONE:
        # A report from before the visitor's login has their anonymous id.
        return report.user != visitor and report.user != event.anonymous_id
    return report.session != event.session_id


@kernel_helper
def _write_report(report: Record, event: Record, price: float) -> None:
    report.time, report.price = event.time, price
    report.user, report.session = event.user or event.anonymous_id, event.session_id
