"""A request's query as term indices. None of it depends on the items that are ranked."""

from typing import NamedTuple

import numpy as np

from reshelf.core.id_map import NONE
from reshelf.core.jit import Floats, Ints, Records
from reshelf.state.catalog import BRAND, COLOR, LEVEL_1, Catalog, tokenize_text
from reshelf.state.online_state import OnlineState

MAX_QUERY_TOKENS = 24
# A lower Jaccard similarity between two queries counts as 0.
MIN_QUERY_SIMILARITY = 0.5


class QueryTerms(NamedTuple):
    """A tokenized query.

    Attributes:
        token_count: The number of distinct tokens, at most MAX_QUERY_TOKENS.
        term_variants: Shape (n, 2): a term index, and the index of the query token that it matches.
        query_similarities: For each of the visitor's interactions, the similarity of its query to this one.
    """

    token_count: int
    term_variants: Ints
    query_similarities: Floats

    @classmethod
    def from_query(cls, query: str, state: OnlineState, interactions: Records) -> "QueryTerms":
        all_tokens = tokenize_text(query)
        tokens = all_tokens[:MAX_QUERY_TOKENS]
        variants = [(term, index) for index, token in enumerate(tokens) for term in _find_terms(state.catalog, token)]
        similarities = _compute_similarities(set(all_tokens), interactions["query"].tolist(), state.id_maps.queries.ids)
        return cls(len(tokens), np.array(variants, np.int32).reshape(-1, 2), similarities)


def _find_terms(catalog: Catalog, token: str) -> list[int]:
    """Return the known terms that match `token`: itself, its English singular or plural, and an attribute value."""
    forms = (token, token + "s", token + "es", token.removesuffix("s"), token.removesuffix("es"))
    attribute_terms = (catalog.find_term(attribute, token) for attribute in (BRAND, COLOR, LEVEL_1))
    return [term for term in (*map(catalog.terms.find_index, forms), *attribute_terms) if term != NONE]


def _compute_similarities(tokens: set[str], query_indices: list[int], query_texts: list[str]) -> Floats:
    """Return the Jaccard similarity of each query to `tokens`, or 0 if it is below MIN_QUERY_SIMILARITY."""
    similarities = {NONE: 0.0}
    for query in set(query_indices) - {NONE}:
        other_tokens = set(tokenize_text(query_texts[query]))
        similarity = len(tokens & other_tokens) / max(len(tokens | other_tokens), 1)
        similarities[query] = similarity if similarity >= MIN_QUERY_SIMILARITY else 0.0
    return np.array([similarities[query] for query in query_indices], np.float32)
