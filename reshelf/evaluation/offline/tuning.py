"""Parameter search with Optuna, on a validation window that ends where the test events begin."""

from pathlib import Path
from typing import Any

import msgspec

from reshelf.api.config import CONFIG_FILE_NAME, PipelineSpec
from reshelf.api.parameters import SearchSpace
from reshelf.core.files import write_atomically
from reshelf.core.progress import console
from reshelf.errors import InputError, NotTrainedError
from reshelf.evaluation.offline.aggregation import ALL_GROUP
from reshelf.evaluation.offline.config import EvaluationConfig
from reshelf.evaluation.offline.result import Evaluation
from reshelf.evaluation.offline.runner import evaluate
from reshelf.evaluation.offline.splits import iter_folds
from reshelf.ranking.pipeline import Pipeline
from reshelf.replay.timeline import Timeline
from reshelf.rerank.registry import to_reranker_table

# Trials sampled at random before the TPE sampler uses the earlier results.
STARTUP_TRIAL_COUNT = 8


class Tuning(msgspec.Struct):
    """The result of `Shop.tune`.

    Attributes:
        name: The tuned pipeline's name in `reshelf.toml`.
        spec: Its definition. It equals the original's if no trial scored higher.
        before: The original pipeline's metric on the validation window, averaged over the tasks.
        after: The same for the tuned pipeline. The search biases it upwards, so judge by `test`.
        trials: Each successful trial's validation metric (`value`) and `parameters`, in order.
        test: The comparison of both pipelines on the test events, which the search did not use.
    """

    name: str
    spec: PipelineSpec
    before: float
    after: float
    trials: list[dict[str, Any]]
    test: Evaluation


def tune(
    timeline: Timeline,
    config: EvaluationConfig,
    specs: dict[str, PipelineSpec],
    directory: Path,
    name: str,
    trial_count: int,
) -> Tuning:
    """Search a pipeline's parameters, store the best, and compare them with the original ones on the test events.

    Args:
        timeline: The events and the catalog history.
        config: The tasks, the metric to maximize, and exactly one pipeline.
        specs: The pipelines defined in `reshelf.toml`, by name. The tuned pipeline is added.
        directory: The shop directory, whose `reshelf.toml` also gets the tuned pipeline.
        name: The tuned pipeline's name. It replaces any pipeline of that name.
        trial_count: The number of parameter sets to try.

    Returns:
        The best parameters, the trials and the final comparison.

    Raises:
        InputError: An argument is invalid, the pipeline has no parameters, or the log has no cases.
        NotTrainedError: The original pipeline got no model, or the tuned one got none for the final comparison.
    """
    import optuna

    (original_name,) = config.pipelines
    if trial_count < 1:
        raise InputError(f"trials: expected at least 1, got {trial_count}")
    if name == original_name:
        raise InputError(f"name: expected a name different from the original pipeline's, got {name!r}")
    pipeline = Pipeline.from_name(original_name, specs)
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    probe_trial = optuna.create_study().ask()
    suggest_spec(pipeline, probe_trial)
    if not probe_trial.params:
        raise InputError(f"pipeline: {original_name!r} has no parameters to tune")

    training_timeline = next(iter_folds(timeline, EvaluationConfig(cut=config.cut))).get_training_timeline()

    def compute_validation_score(spec: PipelineSpec) -> float:
        result = evaluate(training_timeline, msgspec.structs.replace(config, cut=None), {original_name: spec})
        return result.scores.filter(group=ALL_GROUP, pipeline=original_name)[config.metric].to_numpy().mean().item()

    original_score = compute_validation_score(pipeline.spec)
    best_spec, best_score, trials = pipeline.spec, original_score, []
    console.print(f"{original_name} before tuning: {original_score:.4f}")
    sampler = optuna.samplers.TPESampler(n_startup_trials=STARTUP_TRIAL_COUNT, seed=config.seed)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    for trial_number in range(1, trial_count + 1):
        trial = study.ask()
        spec = suggest_spec(pipeline, trial)
        try:
            score = compute_validation_score(spec)
        except (InputError, NotTrainedError) as error:  # Individually valid parameters can be invalid in combination.
            study.tell(trial, state=optuna.trial.TrialState.FAIL)
            console.print(f"Trial {trial_number} of {trial_count}: {error}")
            continue
        study.tell(trial, score)
        trials.append({"value": score, "parameters": trial.params})
        if score > best_score:
            best_spec, best_score = spec, score
        console.print(f"Trial {trial_number} of {trial_count}: {score:.4f} (best {best_score:.4f})")

    write_pipeline(directory, name, best_spec)
    specs[name] = best_spec
    try:
        test_result = evaluate(timeline, msgspec.structs.replace(config, pipelines=(name, original_name)), specs)
    except (InputError, NotTrainedError) as error:
        config_path = directory / CONFIG_FILE_NAME
        raise type(error)(f"{name} was written to {config_path}, but could not be tested: {error}") from None
    return Tuning(name, best_spec, original_score, best_score, trials, test_result)


def suggest_spec(pipeline: Pipeline, trial: Any) -> PipelineSpec:
    """Return the pipeline's spec with the trial's parameters."""
    spec, sources = pipeline.spec, {}
    for name, table in spec.sources.items():
        source = pipeline.sources[name]
        fixed_fields = () if pipeline.reranker and source.candidates else ("candidates",)
        sources[name] = table | source.suggest_parameters(SearchSpace(trial, name, fixed_fields))
    features = {
        name: table | pipeline.feature_groups[name].suggest_parameters(SearchSpace(trial, name))
        for name, table in (spec.features or {}).items()
    }
    reranker = None
    if spec.reranker and pipeline.reranker:
        parameters = pipeline.reranker.suggest_parameters(SearchSpace(trial, "reranker"))
        reranker = to_reranker_table(spec.reranker) | parameters
    return msgspec.structs.replace(spec, sources=sources, features=features or msgspec.UNSET, reranker=reranker)


def write_pipeline(directory: Path, name: str, spec: PipelineSpec) -> None:
    """Add or replace the pipeline `name` in the shop's `reshelf.toml`, preserving its comments and other settings."""
    import tomlkit

    path = (directory / CONFIG_FILE_NAME).resolve()
    document = tomlkit.parse(path.read_text("utf-8-sig") if path.exists() else "")
    table = {key: value for key, value in msgspec.to_builtins(spec).items() if value}
    document.setdefault("pipelines", tomlkit.table(is_super_table=True))[name] = table
    with write_atomically(path) as temporary_path:
        temporary_path.touch(path.stat().st_mode if path.exists() else 0o666)
        temporary_path.write_text(tomlkit.dumps(document), "utf-8")
