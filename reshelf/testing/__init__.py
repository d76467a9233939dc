"""Contract tests for plug-ins. They need pytest. Subclass one in a test module, and name the component:

class TestBestsellers(CandidateSourceContract):
    method = "shop_plugins.bestsellers:BestsellerSource"
"""

import pytest

pytest.register_assert_rewrite(
    *(f"reshelf.testing.{kind}_contract" for kind in ("base", "feature", "reranker", "source"))
)

from reshelf.testing.feature_contract import FeatureGroupContract  # noqa: E402
from reshelf.testing.reranker_contract import RerankerContract  # noqa: E402
from reshelf.testing.source_contract import CandidateSourceContract  # noqa: E402

__all__ = ["CandidateSourceContract", "FeatureGroupContract", "RerankerContract"]
