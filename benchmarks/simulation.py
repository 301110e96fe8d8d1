"""The data, training and process pool of the labelling simulations, few_shot.py and active_learning.py."""

import argparse
import json
import logging
import multiprocessing
import os
import random
import shutil
import time
import traceback
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

from clinrel.datasets_scripts.public_corpora import load_public
from clinrel.datasets_scripts.writer import write_documents
from clinrel.evaluation.leakage import find_similar_indices
from clinrel.modeling.documents import Document
from clinrel.utils.atomic import write_json

Row = dict[str, Any]
CORPORA = ("ade", "chia")


def create_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    for corpus in CORPORA:
        parser.add_argument(f"--{corpus}", type=Path, metavar="DIRECTORY", help="a local copy of this corpus")
    parser.add_argument("--encoder", default="sentence-transformers/all-MiniLM-L6-v2", help="the plain encoder")
    parser.add_argument("--start-model", default="trials-small", help="the trained model of the transfer settings")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    parser.add_argument("--dev-count", type=int, default=50, help="labelled documents that select the checkpoint")
    parser.add_argument("--jobs", type=int, default=1, help="the number of concurrent processes")
    parser.add_argument("--options", type=json.loads, default={}, help="training options for every run, as JSON")
    parser.add_argument("--output", type=Path, required=True, help="a JSON file, rewritten after each job")
    return parser


def list_corpora(args: argparse.Namespace) -> list[str]:
    return [corpus for corpus in CORPORA if getattr(args, corpus)]


class Simulation:
    """The documents of one corpus and seed. `dev` is the user's dev data; `scored` has the corpus's dev and test."""

    def __init__(self, args: argparse.Namespace, corpus: str, seed: int, directory: Path) -> None:
        self.args, self.seed, self.directory = args, seed, directory
        self.scored = {split: load_public(corpus, split, getattr(args, corpus)) for split in ("dev", "test")}
        train = load_public(corpus, "train", getattr(args, corpus))
        overlap = {index for _, index in find_similar_indices(self.scored["dev"] + self.scored["test"], train)}
        train = [{**document, "id": str(index)} for index, document in enumerate(train) if index not in overlap]
        random.Random(seed).shuffle(train)
        self.dev, self.pool = train[: args.dev_count], train[args.dev_count :]
        self.model_directory = directory / "model"

    def write_file(self, name: str, documents: Sequence[Document], labels: bool = True) -> Path:
        path = self.directory / f"{name}.jsonl"
        unlabeled: list[Document] = [{"id": document["id"], "text": document["text"]} for document in documents]
        write_documents(documents if labels else unlabeled, path, overwrite=True)
        return path

    def train_and_score(self, labeled: Sequence[Document], transfer: bool = False, **options: Any) -> Row:
        """Train the small model on `labeled`, and return its F1 on the corpus's dev and test splits."""
        from clinrel import FineTuningArguments, ModelOptions, evaluate_model, train_model

        shutil.rmtree(self.model_directory, ignore_errors=True)
        start = {"init_from": self.args.start_model} if transfer else {"encoder": self.args.encoder}
        arguments = FineTuningArguments.from_recipe(
            "trials-few-shot" if transfer else "trials-small",
            train_data=self.write_file("train", labeled),
            eval_data=self.write_file("dev", self.dev),
            output_dir=self.model_directory,
            seed=self.seed,
            empty_documents="learn",
            use_cpu=self.args.device == "cpu",
            # Cheaper checkpoints, which a simulation never resumes from.
            **{"save_only_model": True, "disable_tqdm": True} | start | options | self.args.options,
        )
        row = {"documents": len(labeled), "steps": train_model(arguments)["steps"]}
        for split, gold in self.scored.items():
            result = evaluate_model(self.model_directory, gold, model_options=ModelOptions(device=self.args.device))
            row |= {f"{split}_{kind}_f1": result.scores[kind]["f1"] for kind in ("entity", "relation")}
        return row


def run_jobs(simulate: Callable[[Simulation, str], list[Row]], jobs: Sequence[Row], args: argparse.Namespace) -> Row:
    """Run each job (`corpus`, `setting` and `seed`) in a new process. Write and print the results."""
    os.environ |= {"OMP_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false"}
    results: Row = {"runs": [], "errors": [], "means": []}
    with multiprocessing.get_context("spawn").Pool(args.jobs, maxtasksperchild=1) as pool:
        for job, rows, error in pool.imap_unordered(partial(_run_job, simulate, args), jobs):
            results["runs"] += rows
            results["errors"] += [job | {"error": error}] if error else []
            results["means"] = _average_seeds(results["runs"])
            write_json(args.output, results)
            print(job, error or f"finished in {rows[-1]['job_seconds']} s", flush=True)
    print("| Corpus | Setting | Documents | Seeds | Dev relation F1 | Test relation F1 | Test entity F1 |")
    print("| --- " * 7 + "|")
    for row in results["means"]:
        print(
            "| {corpus} | {setting} | {documents} | {seeds} | {dev_relation_f1:.1f} | {test_relation_f1:.1f} "
            "| {test_entity_f1:.1f} |".format_map(row)
        )
    return results


def _run_job(
    simulate: Callable[[Simulation, str], list[Row]], args: argparse.Namespace, job: Row
) -> tuple[Row, list[Row], str | None]:
    logging.getLogger("clinrel").setLevel(logging.ERROR)
    start_time = time.monotonic()
    try:
        with TemporaryDirectory() as directory:
            rows = simulate(Simulation(args, job["corpus"], job["seed"], Path(directory)), job["setting"])
    except Exception:  # noqa: BLE001 - one failed job must not discard the others
        return job, [], traceback.format_exc()
    return job, [job | row | {"job_seconds": round(time.monotonic() - start_time)} for row in rows], None


def _average_seeds(runs: Sequence[Row]) -> list[Row]:
    groups: defaultdict[tuple[str, str, int], list[Row]] = defaultdict(list)
    for row in runs:
        groups[row["corpus"], row["setting"], row["documents"]].append(row)
    return [
        {"corpus": corpus, "setting": setting, "documents": documents, "seeds": len(rows)}
        | {name: fmean(row[name] for row in rows) for name in rows[0] if name.endswith("_f1")}
        for (corpus, setting, documents), rows in sorted(groups.items())
    ]
