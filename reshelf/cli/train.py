"""`reshelf train` and `reshelf rollback`."""

from typing import TYPE_CHECKING, Annotated

import typer

from reshelf.cli.common import AsJson, Cluster, ShopDirectory, print_json, require_shop

if TYPE_CHECKING:
    from reshelf.training.trainer import Training

PipelineName = Annotated[str, typer.Option("--pipeline", metavar="P", help="The pipeline's name.")]

OBJECTIVE_DESCRIPTIONS = {"list": "an input list", "purchase": "the next purchase", "view": "the next view"}


def run_train(
    shop: ShopDirectory, pipeline: PipelineName = "default", cluster: Cluster = None, as_json: AsJson = False
) -> None:
    """Fit a pipeline on the shop's log. A running server loads the new model."""
    from reshelf.shop import Shop

    with Shop(require_shop(shop)) as opened_shop:
        result = opened_shop.train(pipeline, cluster=cluster)
    if as_json:
        print_json(result)
    else:
        print_training(result)


def run_rollback(shop: ShopDirectory, pipeline: PipelineName = "default") -> None:
    """Serve a pipeline's previous model again. Scheduled retraining skips it until the next `train`."""
    from reshelf.shop import Shop

    with Shop(require_shop(shop)) as opened_shop:
        typer.echo(f"Version {opened_shop.roll_back(pipeline)} of {pipeline} now serves.")


def print_training(result: "Training") -> None:
    for objective in result.jobs:
        typer.echo(f"For {OBJECTIVE_DESCRIPTIONS[objective['job']]}: {objective['chosen']} ({objective['reason']})")
    if result.version:
        scope = "" if result.pipeline == "default" else " the requests that name it"
        serving = f"Version {result.version} of {result.pipeline} now serves{scope}"
        typer.echo(f"{serving}; the log has {result.events:,} events.")
    elif result.jobs:
        typer.echo("The rules pipeline serves until the log has enough data to train a model.")
    else:
        typer.echo(f"{result.pipeline} needs no training.")
