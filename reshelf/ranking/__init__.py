"""The online path from a request to its ranking. Start at `ranker.py`.

ranker               selects the pipeline and the rules for a request, runs both, and builds the `Ranking`
pipeline_cache       returns a pipeline by name, with its current model loaded
pipeline             builds the `CandidateSet`, calls `Reranker.score` on it, and sorts by score
candidate_expansion  retrieves more candidates if the business rules leave fewer than `k`
arms                 assigns a visitor to an arm of the experiment, using `assignment_table`
impression_logging   writes a served ranking to the event log
"""
