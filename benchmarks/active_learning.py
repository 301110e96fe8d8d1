"""Simulate rounds of `clinrel select` and `clinrel train`, with a corpus's gold labels as the annotator.

    python benchmarks/active_learning.py --ade DIRECTORY --output active_learning.json [--device cuda --jobs 8]

Every strategy starts from the same random documents. Choose one by the corpus's dev split, and report its test split.
"""

import sys
from collections.abc import Sequence
from typing import Any

from simulation import Row, Simulation, create_parser, list_corpora, run_jobs

from clinrel import ModelOptions, select_documents
from clinrel.active_learning.selection import STRATEGIES


def simulate_strategy(simulation: Simulation, strategy: Any) -> list[Row]:
    args, pool = simulation.args, simulation.pool
    if strategy == "random":  # the pool is shuffled
        return [simulation.train_and_score(pool[:size], args.transfer) for size in args.random_sizes]
    pool_file, by_id = simulation.write_file("pool", pool, labels=False), {item["id"]: item for item in pool}
    labeled = pool[: args.sizes[0]]
    rows = [simulation.train_and_score(labeled, args.transfer)]
    for size in args.sizes[1:]:
        selected = select_documents(
            simulation.model_directory,
            pool_file,
            size - len(labeled),
            exclude=simulation.write_file("labeled", labeled + simulation.dev),
            strategy=strategy,
            seed=simulation.seed,
            model_options=ModelOptions(device=args.device),
        )
        labeled = labeled + [by_id[document["id"]] for document in selected]
        rows.append(simulation.train_and_score(labeled, args.transfer))
    return rows


def main(argv: Sequence[str]) -> Row:
    parser = create_parser(__doc__)
    parser.add_argument("--strategies", nargs="+", choices=STRATEGIES, default=STRATEGIES)
    parser.add_argument("--sizes", type=int, nargs="+", default=[40, 120, 200, 280], help="documents after each round")
    parser.add_argument("--random-sizes", type=int, nargs="+", default=[280, 400], help="the same, for random")
    parser.add_argument("--transfer", action="store_true", help="train trials-few-shot instead of trials-small")
    args = parser.parse_args(argv)
    jobs = [
        {"corpus": corpus, "setting": strategy, "seed": seed}
        for strategy in args.strategies
        for corpus in list_corpora(args)
        for seed in args.seeds
    ]
    return run_jobs(simulate_strategy, jobs, args)


if __name__ == "__main__":
    sys.exit(bool(main(sys.argv[1:])["errors"]))
