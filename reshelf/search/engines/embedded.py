"""The default search engine: an in-memory tantivy index."""

from collections.abc import Sequence
from itertools import accumulate

import tantivy
from tantivy import Filter, Occur, Query

from reshelf.api.requests import Filters
from reshelf.core.id_map import IdMap
from reshelf.errors import InputError
from reshelf.events.categories import split_category_path
from reshelf.events.schema import MAX_AMOUNT, Item
from reshelf.search.engines.base import MAX_QUERY_TOKENS, Hits, SearchEngine, get_filter_values

WRITER_HEAP_BYTES = 64_000_000
# The weight of a token in the description, relative to one in the title.
DESCRIPTION_WEIGHT = 0.3


class EmbeddedEngine(SearchEngine):
    """One thread at a time may call `index_items`, while any number call `search`."""

    def __init__(self, language: str) -> None:
        self._ids = IdMap()
        self._analyzer = _build_analyzer(language)
        self._schema = _build_schema()
        self._index = tantivy.Index(self._schema)
        self._index.config_reader("manual")
        self._index.register_tokenizer("stemmed", self._analyzer)
        self._writer = self._index.writer(WRITER_HEAP_BYTES, num_threads=1)

    def search(self, text: str, filters: Filters, count: int) -> Hits:
        filter_queries = (Query.const_score_query(query, 0) for query in self._build_filter_queries(filters))
        clauses = [self._build_text_query(text), *filter_queries]
        searcher = self._index.searcher()
        result = searcher.search(_combine_queries(Occur.Must, clauses), max(count, 1))
        hits, ids = result.hits[:count], self._ids.ids
        indices: list[int] = searcher.fast_field_values("item_index", [address for _, address in hits])  # type: ignore[assignment]
        return Hits([ids[index] for index in indices], [score for score, _ in hits], result.count)  # type: ignore[attr-defined]

    def index_items(self, items: Sequence[Item]) -> None:
        for item in items:
            if item_index := self._ids.find_index(item.item):
                self._writer.delete_documents_by_query(self._build_term_query("item_index", item_index))
            if not item.deleted:
                self._writer.add_document(_build_document(self._ids.get_or_insert(item.item), item))
        self._writer.commit()
        self._index.reload()

    def close(self) -> None:
        self._writer.wait_merging_threads()

    def _build_text_query(self, text: str) -> Query:
        if not text.strip():
            return Query.all_query()
        tokens = list(dict.fromkeys(self._analyzer.analyze(text)))[:MAX_QUERY_TOKENS]
        name_queries = [self._build_term_query("name", token) for token in tokens]
        description_terms = (self._build_term_query("description", token) for token in tokens)
        description_queries = [Query.boost_query(query, DESCRIPTION_WEIGHT) for query in description_terms]
        return _combine_queries(Occur.Should, name_queries + description_queries)

    def _build_filter_queries(self, filters: Filters) -> list[Query]:
        queries = [
            Query.term_set_query(self._schema, field, [value.casefold() for value in values])
            for field, values in get_filter_values(filters).items()
        ]
        if filters.min_price is not None or filters.max_price is not None:
            low, high = filters.min_price or 0, MAX_AMOUNT if filters.max_price is None else filters.max_price
            queries.append(Query.range_query(self._schema, "price", tantivy.FieldType.Float, float(low), float(high)))
        return queries

    def _build_term_query(self, field: str, value: object) -> Query:
        return Query.term_query(self._schema, field, value, index_option="freq")


def _combine_queries(occur: Occur, queries: Sequence[Query]) -> Query:
    return Query.boolean_query([(occur, query) for query in queries])


def _build_analyzer(language: str) -> tantivy.TextAnalyzer:
    builder = tantivy.TextAnalyzerBuilder(tantivy.Tokenizer.simple()).filter(Filter.lowercase())
    try:
        return builder.filter(Filter.stemmer(language)).filter(Filter.ascii_fold()).build()
    except ValueError:
        raise InputError(f"search.language: the embedded engine has no stemmer for {language!r}") from None


def _build_schema() -> tantivy.Schema:
    schema = tantivy.SchemaBuilder()
    schema.add_integer_field("item_index", indexed=True, fast=True)
    for field in ("name", "description"):
        schema.add_text_field(field, tokenizer_name="stemmed", index_option="freq")
    for field in ("category", "brand", "color"):
        schema.add_text_field(field, tokenizer_name="raw", index_option="basic")
    schema.add_float_field("price", fast=True)
    return schema.build()


def _build_document(item_index: int, item: Item) -> tantivy.Document:
    document = tantivy.Document()
    document.add_integer("item_index", item_index)
    document.add_text("name", " ".join(filter(None, (item.title, item.brand, item.color, item.category))))
    document.add_text("description", " ".join([item.description or "", *item.attributes.values()]))
    if item.category:
        for path in accumulate(split_category_path(item.category.casefold()), "{}/{}".format):
            document.add_text("category", path)
    for field, value in (("brand", item.brand), ("color", item.color)):
        if value:
            document.add_text(field, value.strip().casefold())
    if item.price is not None:
        document.add_float("price", item.price)
    return document
