"""Simulate a user with 50 labelled documents, 50 more for dev, and the rest of a corpus's training text unlabelled.

    python benchmarks/few_shot.py --ade DIRECTORY --chia DIRECTORY --output few_shot.json [--device cuda --jobs 8]

Choose a setting by the corpus's dev split, and report its test split. Training sees neither.
"""

import json
import sys
from collections.abc import Sequence
from typing import Any

from simulation import Row, Simulation, create_parser, list_corpora, run_jobs

# `transfer` selects the recipe trials-few-shot instead of trials-small, and `self_train` adds --unlabeled_data.
# Other keys are training options.
SETTINGS: dict[str, dict[str, Any]] = {
    "baseline": {},
    "transfer": {"transfer": True},
    "transfer-self-training": {"transfer": True, "self_train": True},
}


def simulate_setting(simulation: Simulation, setting: str) -> list[Row]:
    args = simulation.args
    options = dict((SETTINGS | args.define)[setting])
    if options.pop("self_train", False):
        options["unlabeled_data"] = simulation.write_file("unlabeled", simulation.pool[args.count :], labels=False)
    return [simulation.train_and_score(simulation.pool[: args.count], **options)]


def main(argv: Sequence[str]) -> Row:
    parser = create_parser(__doc__)
    parser.add_argument("--count", type=int, default=50, help="the number of labelled training documents")
    parser.add_argument("--settings", nargs="+", metavar="NAME", help=f"(default: {', '.join(SETTINGS)})")
    parser.add_argument("--define", type=json.loads, default={}, help="more settings, as JSON: {NAME: {OPTION: VALUE}}")
    args = parser.parse_args(argv)
    settings = SETTINGS | args.define
    if unknown := set(args.settings or ()) - settings.keys():
        parser.error(f"unknown settings: {', '.join(sorted(unknown))}")
    # The longest jobs start first.
    names = sorted(args.settings or settings, key=lambda name: not settings[name].get("self_train"))
    jobs = [
        {"corpus": corpus, "setting": name, "seed": seed}
        for name in names
        for corpus in list_corpora(args)
        for seed in args.seeds
    ]
    return run_jobs(simulate_setting, jobs, args)


if __name__ == "__main__":
    sys.exit(bool(main(sys.argv[1:])["errors"]))
