"""kill -9 at random moments under four real agents: every answered result is there afterwards, and none twice."""

from pathlib import Path
from tempfile import TemporaryDirectory

import click

from tests.support.crowd import kill_rounds


@click.command(help=__doc__)
@click.option("--rounds", default=200, show_default=True)
@click.option("--seed", default=0, show_default=True)
def main(rounds, seed):
    def progress(done, crowd):
        if done % 10 == 0:
            print(f"{done} kills, {len(crowd.answers)} answers", flush=True)

    with TemporaryDirectory() as folder:
        crowd = kill_rounds(Path(folder), rounds, seed, progress)
    print(f"holds: after {rounds} kills, all {len(crowd.answers)} results of {len(crowd.runs)} runs are there once")


if __name__ == "__main__":
    main()
