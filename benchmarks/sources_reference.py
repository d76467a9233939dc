"""Reference implementations of the item-to-item and session-kNN sources in dicts and sets, for tests and timings.

A session is a list of item ids, oldest first. Functions and parameters that implement a source have its public names.
"""

from collections import defaultdict
from heapq import nlargest
from itertools import pairwise
from math import exp, log, sqrt
from operator import itemgetter


def prune_rows(matrix, k):
    return {item: dict(nlargest(k, row.items(), key=itemgetter(1))) for item, row in matrix.items()}


def normalize_rows(matrix):
    for row in matrix.values():
        total = sum(row.values())
        for other in row:
            row[other] /= total
    return matrix


def ar(sessions, rules=100):
    matrix = defaultdict(lambda: defaultdict(float))
    for session in sessions:
        for index, item in enumerate(session):
            row = matrix[item]
            for other_index, other in enumerate(session):
                if index != other_index:
                    row[other] += 1
    return prune_rows(normalize_rows(matrix), rules)


def sr(sessions, rules=100, steps=10):
    matrix = defaultdict(lambda: defaultdict(float))
    for session in sessions:
        for index, item in enumerate(session):
            row = matrix[item]
            for distance, other in enumerate(session[index + 1 : index + 1 + steps], 1):
                row[other] += 1 / distance
    return prune_rows(normalize_rows(matrix), rules)


def mc(sessions, rules=100):
    matrix = defaultdict(lambda: defaultdict(float))
    for session in sessions:
        for index in range(1, len(session)):
            matrix[session[index - 1]][session[index]] += 1
    return prune_rows(normalize_rows(matrix), rules)


def iknn(sessions, rules=100, shrink=20):
    matrix, session_counts = defaultdict(lambda: defaultdict(float)), defaultdict(int)
    for session in map(set, sessions):
        for item in session:
            session_counts[item] += 1
            row = matrix[item]
            for other in session:
                if other != item:
                    row[other] += 1
    for item, row in matrix.items():
        for other in row:
            row[other] /= sqrt((session_counts[item] + shrink) * (session_counts[other] + shrink))
    return prune_rows(matrix, rules)


class ContextTree:
    """Fitted online, one interaction at a time. A context is a tuple of items, newest first."""

    def __init__(self, sessions, depth=4, prior=10):
        self.depth, self.prior = depth, prior
        self.counts, self.totals = defaultdict(lambda: defaultdict(int)), defaultdict(int)
        self.log_odds = defaultdict(float)
        uniform = 1 / len({item for session in sessions for item in session})
        for session in sessions:
            for index, item in enumerate(session):
                probability = uniform
                for context in self._get_contexts(session[max(index - depth, 0) : index]):
                    local, mixed = self._predict(context, item, probability)
                    self.log_odds[context] += log(local / probability)
                    self.counts[context][item] += 1
                    self.totals[context] += 1
                    probability = mixed

    def get_scores(self, session):
        scores = dict.fromkeys(self.counts[()], 0.0)
        for context in self._get_contexts([item for item in session if item in scores][-self.depth :]):
            if self.totals[context] > 1:
                scores = {item: self._predict(context, item, score)[1] for item, score in scores.items()}
        return scores

    def _get_contexts(self, items):
        newest_first = tuple(reversed(items))
        return [newest_first[:length] for length in range(len(items) + 1)]

    def _predict(self, context, item, parent):
        """Return the context's smoothed probability of `item`, and its mixture with the `parent` probability."""
        local = (self.counts[context].get(item, 0) + self.prior * parent) / (self.totals[context] + self.prior)
        weight = 1 / (1 + exp(min(-self.log_odds[context], 700)))
        return local, weight * local + (1 - weight) * parent


def score_from_recent_items(matrix, session, items=5, fade=0.5):
    """Return the mean of the rows of the session's last `items` distinct items, with weights that decay by `fade`."""
    recent_items = list(dict.fromkeys(reversed(session)))[:items]
    total, scores = sum(fade**age for age in range(len(recent_items))), defaultdict(float)
    for age, item in enumerate(recent_items):
        for other, weight in matrix.get(item, {}).items():
            scores[other] += weight * fade**age / total
    return scores


class SessionKnn:
    """`sessions` are oldest first, with their times in `days`. Each public method returns item scores for a session."""

    def __init__(self, sessions, days):
        self.sessions, self.days = sessions, days
        self.item_sets = [set(session) for session in sessions]
        self.postings = defaultdict(list)
        for index, items in enumerate(self.item_sets):
            for item in items:
                self.postings[item].append(index)

    def sknn(self, session, k=100, sample=500):
        return self._aggregate_scores(self._find_neighbors(dict.fromkeys(get_item_ages(session), 1), k, sample))

    def sknn_by_intersection(self, session, k=100, sample=500):
        """Follow the dissertation: take the union of the items' postings, keep the newest, and intersect each."""
        items = set(get_item_ages(session))
        newest = sorted(set().union(*(self.postings[item] for item in items)), key=self.days.__getitem__)[-sample:]
        neighbors = [
            (index, len(items & self.item_sets[index]) / sqrt(len(items) * len(self.item_sets[index])), None)
            for index in newest
            if len(self.item_sets[index]) > 1
        ]
        return self._aggregate_scores(nlargest(k, neighbors, key=itemgetter(1)))

    def sfsknn(self, session, k=100, sample=500):
        others = (self.sessions[index] for index in self.postings[session[-1]][-1000:])
        successors = {item for other in others for previous, item in pairwise(other) if previous == session[-1]}
        return {item: score for item, score in self.sknn(session, k, sample).items() if item in successors}

    def ssknn(self, session, k=100, sample=500, match_power=1):
        neighbors = self._find_neighbors(dict.fromkeys(get_item_ages(session), 1), k, sample)
        return self._aggregate_scores(neighbors, compute_linear_weights(session, match_power))

    def vsknn(self, session, k=100, sample=1000, query_power=1, match_power=2, cosine=False, idf=0):
        neighbors = self._find_neighbors(compute_linear_weights(session, query_power), k, sample, cosine)
        return self._apply_idf(self._aggregate_scores(neighbors, compute_linear_weights(session, match_power)), idf)

    def stan(self, session, k=100, sample=1000, query_steps=1.02, days=5, item_steps=2.05, match_weights=None):
        neighbors = self._find_neighbors(compute_exponential_weights(session, query_steps), k, sample, days=days)
        return self._aggregate_scores(neighbors, match_weights, item_steps)

    def vstan(self, session, match_steps=1.02, idf=5, **parameters):
        match_weights = compute_exponential_weights(session, match_steps)
        return self._apply_idf(self.stan(session, match_weights=match_weights, **parameters), idf)

    def _find_neighbors(self, query, k, sample, cosine=True, days=None):
        """Return the `k` nearest as (session index, similarity, anchor). The anchor is the newest shared item."""
        overlaps, anchors = defaultdict(float), {}
        for item, weight in query.items():
            for index in reversed(self.postings[item][-sample:]):
                overlaps[index] += weight
                anchors.setdefault(index, item)
        norm = sum(weight**2 for weight in query.values())
        scores = {
            index: overlap / (sqrt(norm * len(self.item_sets[index])) if cosine else len(query))
            for index, overlap in overlaps.items()
            if len(self.item_sets[index]) > 1
        }
        if days and scores:
            last_day = max(self.days[index] for index in scores)
            scores = {index: score * exp((self.days[index] - last_day) / days) for index, score in scores.items()}
        return [(index, score, anchors[index]) for index, score in nlargest(k, scores.items(), key=itemgetter(1))]

    def _aggregate_scores(self, neighbors, match_weights=None, item_steps=None):
        scores = defaultdict(float)
        for index, similarity, anchor in neighbors:
            weight = similarity * match_weights[anchor] if match_weights else similarity
            if item_steps:
                offsets = {item: offset for offset, item in enumerate(self.sessions[index])}
                for item, offset in offsets.items():
                    scores[item] += weight * exp(-abs(offset - offsets[anchor]) / item_steps)
            else:
                for item in self.item_sets[index]:
                    scores[item] += weight
        return scores

    def _apply_idf(self, scores, idf):
        if idf:
            for item in scores:
                scores[item] *= 1 + idf * log(len(self.sessions) / len(self.postings[item]))
        return scores


def get_item_ages(session):
    """Return the session's last 20 distinct items, newest first, with the steps since each one's last interaction."""
    ages = {}
    for age, item in enumerate(reversed(session)):
        if len(ages) < 20:
            ages.setdefault(item, age)
    return ages


def compute_linear_weights(session, power):
    ages = get_item_ages(session)
    return {item: (1 - age / (max(ages.values()) + 1)) ** power for item, age in ages.items()}


def compute_exponential_weights(session, decay_steps):
    return {item: exp(-age / decay_steps) for item, age in get_item_ages(session).items()}
