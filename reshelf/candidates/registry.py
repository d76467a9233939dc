"""The candidate source registry."""

from collections.abc import Mapping
from typing import Any

from reshelf.api.registry import Registry
from reshelf.candidates.base import CandidateSource

_BUILTIN_CLASSES = {
    "recent": "sources.baselines:RecentSource",
    "trending": "sources.baselines:TrendingSource",
    "pop": "sources.popularity:PopularSource",
    "rpop": "sources.popularity:RecentlyPopularSource",
    "spop": "sources.popularity:SessionPopularSource",
    "ar": "sources.item_to_item:AssociationRulesSource",
    "mc": "sources.item_to_item:MarkovSource",
    "sr": "sources.item_to_item:SequentialRulesSource",
    "ct": "sources.context_tree:ContextTreeSource",
    "iknn": "sources.item_to_item:ItemKnnSource",
    "sknn": "sources.session_knn:SessionKnnSource",
    "ssknn": "sources.session_knn:SequentialKnnSource",
    "sfsknn": "sources.session_knn:FilteredKnnSource",
    "vsknn": "sources.session_knn:VectorKnnSource",
    "stan": "sources.session_knn:StanSource",
    "vstan": "sources.session_knn:VstanSource",
    "graph": "sources.covisitation:GraphSource",
    "embedding": "sources.embedding:EmbeddingSource",
    "content": "sources.content:ContentSource",
    "bpr": "sources.bpr:BprSource",
    "fpmc": "neural.sources:FpmcSource",
    "fism": "neural.sources:FismSource",
    "fossil": "neural.sources:FossilSource",
    "smf": "neural.sources:SmfSource",
    "gru4rec": "neural.sources:Gru4RecSource",
    "narm": "neural.sources:NarmSource",
    "stamp": "neural.sources:StampSource",
    "nextitnet": "neural.sources:NextItNetSource",
    "sasrec": "neural.sources:SasRecSource",
    "srgnn": "neural.sources:SrGnnSource",
    "weighted": "sources.hybrids:WeightedSource",
    "cascade": "sources.hybrids:CascadeSource",
    "switching": "sources.hybrids:SwitchingSource",
}
SOURCES: Registry[CandidateSource] = Registry(
    "source",
    CandidateSource,
    "reshelf.sources",
    {name: f"reshelf.candidates.{path}" for name, path in _BUILTIN_CLASSES.items()},
)


def create_source(name: str, parameters: Mapping[str, Any]) -> CandidateSource:
    """Create a source from its table in `reshelf.toml`, where `method` defaults to `name`."""
    return SOURCES.create_component(parameters, name)
