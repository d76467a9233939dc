"""TF-IDF matching, with items as bags of terms: title tokens, brand, colour, category and custom attributes."""

import numpy as np

from reshelf.core.accumulator import ABSENT, create_accumulator, find_entry, get_or_insert
from reshelf.core.id_map import NONE
from reshelf.core.jit import Floats, Ints, Records, kernel, kernel_helper
from reshelf.events.schema import REFUND, UNCART
from reshelf.state.catalog import LEVEL_4, MAX_CUSTOM_ATTRIBUTES, MAX_TITLE_TOKENS, ItemArrays
from reshelf.state.request_context import RequestContext

MAX_PROFILE_INTERACTIONS = 100

# An item's term slots: title tokens, then attributes up to the deepest category level, then custom attributes.
ATTRIBUTE_SLOT_COUNT = LEVEL_4 + 1
SLOT_COUNT = MAX_TITLE_TOKENS + ATTRIBUTE_SLOT_COUNT + MAX_CUSTOM_ATTRIBUTES
SHORT, LONG = range(2)  # the profiles of the current session and of earlier sessions


def compute_text_match(context: RequestContext, offers: Records) -> Floats:
    """Return the IDF-weighted fraction of the query's tokens that each item has, or NaN for an item without a title."""
    item_arrays, query_terms = context.state.catalog.item_arrays, context.get_query_terms()
    return _compute_text_match(item_arrays, query_terms.term_variants, query_terms.token_count, offers)


def compute_profile_match(context: RequestContext, offers: Records, short_weight: float) -> Floats:
    """Return each item's cosine similarity to three TF-IDF profiles, with shape (3, len(offers)).

    The profiles are those of the current session, of earlier sessions, and their sum with the weights `short_weight`
    and `1 - short_weight`. A profile is the mean of its interactions' unit vectors. Without any, its row is NaN.
    """
    interactions = context.visitor.interactions[:MAX_PROFILE_INTERACTIONS]
    return _compute_profile_match(context.state.catalog.item_arrays, interactions, short_weight, offers)


@kernel_helper
def _get_term(item_arrays: ItemArrays, item: int, slot: int) -> int:
    if slot < MAX_TITLE_TOKENS:
        return item_arrays.title_tokens[item, slot]
    slot -= MAX_TITLE_TOKENS
    if slot < ATTRIBUTE_SLOT_COUNT:
        return item_arrays.attributes[item, slot]
    return item_arrays.custom_attributes[item, slot - ATTRIBUTE_SLOT_COUNT]


@kernel_helper
def _compute_idf(item_arrays: ItemArrays, document_frequency: int) -> float:
    return np.log(np.float32(item_arrays.document_frequency[NONE] + 1) / np.float32(document_frequency + 0.5))


@kernel
def _compute_text_match(item_arrays: ItemArrays, term_variants: Ints, token_count: int, offers: Records) -> Floats:
    entries = create_accumulator(len(term_variants), 0)
    token_masks = np.zeros(len(term_variants), np.int32)  # by entry: a bit for each query token that it matches
    document_frequencies = np.zeros(token_count, np.int32)
    for index in range(len(term_variants)):
        term, token = term_variants[index, 0], term_variants[index, 1]
        token_masks[get_or_insert(entries, term)] |= 1 << token
        document_frequencies[token] = max(document_frequencies[token], item_arrays.document_frequency[term])
    weights = np.zeros(token_count, np.float32)
    for token in range(token_count):
        weights[token] = _compute_idf(item_arrays, document_frequencies[token])

    out = np.empty(len(offers), np.float32)
    for row in range(len(offers)):
        item, matched_mask = offers[row].item, 0
        for slot in range(MAX_TITLE_TOKENS + ATTRIBUTE_SLOT_COUNT):
            entry = find_entry(entries, _get_term(item_arrays, item, slot))
            if entry != ABSENT:
                matched_mask |= token_masks[entry]
        matched_weight = total_weight = 0.0
        for token in range(token_count):
            matched_weight += weights[token] * (matched_mask >> token & 1)
            total_weight += weights[token]
        out[row] = matched_weight / total_weight if item_arrays.title_tokens[item, 0] != NONE else np.nan
    return out


@kernel_helper
def _compute_unit_vector(item_arrays: ItemArrays, item: int, terms: Ints, weights: Floats) -> int:
    """Write the item's `terms` and their L2-normalized TF-IDF `weights`, and return the number of terms."""
    count, squared_norm = 0, 0.0
    for slot in range(SLOT_COUNT):
        term = _get_term(item_arrays, item, slot)
        if term != NONE:
            terms[count] = term
            weights[count] = _compute_idf(item_arrays, item_arrays.document_frequency[term])
            squared_norm += weights[count] ** 2
            count += 1
    for index in range(count):
        weights[index] /= np.sqrt(squared_norm)
    return count


@kernel
def _compute_profile_match(
    item_arrays: ItemArrays, interactions: Records, short_weight: float, offers: Records
) -> Floats:
    profile, counts = create_accumulator(len(interactions) * SLOT_COUNT, 2), np.zeros(2)
    terms, weights = np.zeros(SLOT_COUNT, np.int32), np.zeros(SLOT_COUNT, np.float32)
    for interaction in interactions:
        if interaction.type != UNCART and interaction.type != REFUND:
            period = LONG if interaction.sessions_ago else SHORT
            counts[period] += 1
            for index in range(_compute_unit_vector(item_arrays, interaction.item, terms, weights)):
                profile.sums[get_or_insert(profile, terms[index]), period] += weights[index]

    short_scale, long_scale = short_weight / max(counts[SHORT], 1.0), (1 - short_weight) / max(counts[LONG], 1.0)
    short_squared_norm = long_squared_norm = mixed_squared_norm = 0.0
    for entry in range(profile.size[0]):
        short, long = profile.sums[entry, SHORT], profile.sums[entry, LONG]
        short_squared_norm += short**2
        long_squared_norm += long**2
        mixed_squared_norm += (short_scale * short + long_scale * long) ** 2

    out = np.empty((3, len(offers)), np.float32)
    for row in range(len(offers)):
        short = long = 0.0
        term_count = _compute_unit_vector(item_arrays, offers[row].item, terms, weights) if len(interactions) else 0
        for index in range(term_count):
            entry = find_entry(profile, terms[index])
            if entry != ABSENT:
                short += weights[index] * profile.sums[entry, SHORT]
                long += weights[index] * profile.sums[entry, LONG]
        out[0, row], out[1, row] = short / np.sqrt(short_squared_norm), long / np.sqrt(long_squared_norm)
        out[2, row] = (short_scale * short + long_scale * long) / np.sqrt(mixed_squared_norm)
    return out
