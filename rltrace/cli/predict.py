"""`rltrace predict`"""

from pathlib import Path

import click

from rltrace.cli.arguments import find_run, json_option, parse_settings, training_option
from rltrace.errors import UserError


@click.command(options_metavar="[OPTIONS]")
@click.argument("words", nargs=-1, metavar="[RUN] KEY=VALUE...")
@training_option
@json_option
def predict(words: tuple[str, ...], training: str | None, as_json: bool) -> None:
    """Predict the speed-up that other settings would give.

    KEY is num_env_runners, num_envs_per_env_runner, gym_env_vectorize_mode, num_learners,
    num_epochs, minibatch_size, cores, or a phase. RUN defaults to the newest.

    \b
    rltrace predict num_env_runners=8 num_envs_per_env_runner=4
    rltrace predict before cores=60 num_env_runners=56
    rltrace predict env.step=2x
    """
    from rltrace.analysis.prediction.layout import NotModelled
    from rltrace.analysis.prediction.model import Model
    from rltrace.cli import results
    from rltrace.export import verdicts

    names_a_run = bool(words) and ("=" not in words[0] or Path(words[0]).is_dir())
    wishes = parse_settings(words[names_a_run:])
    if not wishes:
        raise UserError(
            "nothing to predict; give a setting, as in `rltrace predict num_env_runners=4`"
        )
    model = Model(
        *results.one_training(find_run(Path(words[0]) if names_a_run else None), training)
    )
    try:
        prediction = model.predict(wishes)
    except NotModelled as error:
        raise UserError(str(error)) from error
    if as_json:
        results.print_json(prediction)
    else:
        results.print_lines(verdicts.prediction(prediction, model, wishes))
