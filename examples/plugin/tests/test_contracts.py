from reshelf.testing import CandidateSourceContract, FeatureGroupContract, RerankerContract


class TestRating(FeatureGroupContract):
    method = "shop_plugins.rating:RatingFeatures"


class TestLongSessions(CandidateSourceContract):
    method = "shop_plugins.long_sessions:LongSessionSource"


class TestBudget(RerankerContract):
    method = "shop_plugins.budget:BudgetReranker"


class TestRidge(RerankerContract):
    method = "shop_plugins.ridge:RidgeReranker"
