from datetime import UTC, datetime, timedelta

CUT = datetime(2025, 3, 10, tzinfo=UTC)
POPULAR_BASELINE = "recent, then popular"


def observe_session(shop, user, day, steps):
    """Log one step per minute, `day` days after CUT. A step is `a` (a view), `cart:a` or `impression:a,b,c`."""
    for minute, step in enumerate(steps.split()):
        event_type, _, items = step.rpartition(":")
        fields = {"user": user, "time": CUT + timedelta(days=day, minutes=minute), "type": event_type or "view"}
        events = [
            fields | {"item": item, "position": position if event_type == "impression" else None}
            for position, item in enumerate(items.split(","), 1)
        ]
        shop.observe(events)


def get_targets(shop, task, **options):
    cases = shop.evaluate("recent", tasks=task, cut=CUT, **options).cases.filter(pipeline="recent").sort("time", "case")
    return " ".join("+".join(sorted(items)) for items in cases["targets"])


def get_ranks(shop, task, pipeline="recent", **options):
    cases = shop.evaluate(pipeline, tasks=task, cut=CUT, **options).cases
    return {(row["pipeline"], row["targets"][0]): row["ranks"][0] for row in cases.iter_rows(named=True)}
