"""Times clinrel and its peers in one run on the CPU, with the same encoder, texts and threads.

python benchmarks/speed.py --model MODEL --eval_data PATH --work DIRECTORY [--train_data PATH] [--texts PATH...]

Without --train_data, nothing is trained, and only the rows that need no trained peer are timed. gliner then has
untrained heads and a threshold that no span passes. It skips pair scoring, so ratios against it are lower bounds.

Each peer has its own environment under --work, which shares our torch, and is trained there once, on sentences.
gliner (joint; batch 8; bf16 if that is faster) is scored on dev after each epoch, at its best threshold, and its best
epoch is timed. flair reads only pairs of fitting types, however far apart. Peers are handed sentences, take them in
order of length, and run at the batch size that was best on a sample; their tokenizing and decoding count, as ours do.
Loading counts only for the command line. After a warm-up, all are timed in turn --repeats times, and the best counts.
The scaling rows read a third of the input and ten times that, the given-entities row a quarter, of dev.

Our training time is the model's `training_seconds`, dev scores and checkpoints included; with --train_log, its part up
to the first dev score that matches gliner's best. gliner's leaves out its dev scores. Train both on as many threads.
"""

import argparse
import json
import logging
import os
import platform
import re
import sys
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch
from speed_candidates import MILLION, Candidate, Candidates
from speed_peers import Peers, logger

from clinrel.datasets_scripts.corpora.loading import load_corpus
from clinrel.inference.loading import load_model, resolve_model
from clinrel.modeling.documents import ClinrelError


class Row(NamedTuple):
    group: str  # its name for --only
    title: str
    ours: str  # a property of Candidates
    other: str | None = None
    ratio_format: str = "faster"


RATIO_FORMATS: dict[str, tuple[Callable[[float, float], float], str]] = {
    "faster": (lambda ours, other: other / ours, "{:.2f}x as fast"),
    "fraction": (lambda ours, other: other / ours, "{:.0%} of its rate"),
    "time": (lambda ours, other: ours / other, "{:.2f}x the time"),
}
ROWS = [
    Row("fp32", "Text to relations, fp32, against gliner", "pipeline", "gliner"),
    Row("int8", "int8 ONNX, against gliner in fp32", "onnx", "gliner"),
    Row("peer-int8", "int8 ONNX, against gliner's int8 ONNX export", "onnx", "gliner_onnx"),
    Row("peer-int8", "int8 ONNX, against gliner's int8 in torch", "onnx", "gliner_int8"),
    Row("given", "Given entities, against flair", "given", "flair"),
    Row("encoder", "The pipeline, against the bare encoder", "pipeline", "encoder", "fraction"),
    Row("latency", "One sentence in fp32, against gliner", "latency", "gliner_latency"),
    Row("latency", "One sentence in int8 ONNX, against gliner", "onnx_latency", "gliner_latency"),
    Row("scaling", "Ten times the text, in one document", "one_document_tenfold", "one_document", "time"),
    Row("scaling", "Ten times the text, in many", "many_documents_tenfold", "many_documents", "time"),
    Row(
        "million",
        "A million characters in one document, against the pipeline's rate",
        "million",
        "pipeline",
        "fraction",
    ),
    Row("cli", "The command line, against the pipeline", "command_line", "many_documents_tenfold", "fraction"),
    Row("cli", "The command line on one sentence", "command_line_start"),
    Row("start", "`clinrel --help`", "help"),
    Row("start", "`clinrel check`", "check"),
]
# The int8 ratios depend on these.
INSTRUCTION_SETS = ("avx2", "avx512_f", "avx_vnni", "avx512_vnni", "amx_int8", "neon", "dot", "i8mm")
GROUPS = [*dict.fromkeys(row.group for row in ROWS), "training"]
STEPS = ["train-gliner", "train-flair"]
TRAINED_GROUPS = {"peer-int8", "given", "training", *STEPS}


@dataclass
class Result:
    title: str
    ours: float | None
    other: float | None
    ratio_format: str
    notes: list[str]

    @property
    def ratio(self) -> float | None:
        return RATIO_FORMATS[self.ratio_format][0](self.ours, self.other) if self.ours and self.other else None

    def format_row(self) -> str:
        times = [
            "" if time is None else f"{time:.2f} s" if time >= 0.1 else f"{time * 1000:.1f} ms"
            for time in (self.ours, self.other)
        ]
        ratio = "" if self.ratio is None else RATIO_FORMATS[self.ratio_format][1].format(self.ratio)
        notes = "; ".join(filter(None, self.notes)).replace("|", "\\|")
        return f"| {' | '.join([self.title, *times, ratio, notes])} |"


def time_round_robin(candidates: Candidates, rows: list[Row], repeats: int) -> dict[str, Candidate]:
    selected: dict[str, Candidate] = {}
    for name in dict.fromkeys(name for row in rows for name in (row.ours, row.other) if name):
        logger.info("Preparing %s", name)
        selected[name] = getattr(candidates, name)
    for repeat in range(repeats):
        logger.info("Round %d of %d", repeat + 1, repeats)
        for candidate in selected.values():
            if candidate.run and (candidate.repeated or not repeat):
                candidate.seconds.append(candidate.run())
    return selected


def make_row_result(row: Row, timed: dict[str, Candidate], characters: int) -> Result:
    sides = timed[row.ours], timed[row.other] if row.other else Candidate(None)
    ours, other = (min(side.seconds, default=None) for side in sides)
    if row.ours == "million" and other:
        other *= MILLION / characters
    result = Result(row.title, ours, other, row.ratio_format, [side.note for side in sides])
    if row.ours == "command_line" and ours and other and (rest := ours - min(timed["command_line_start"].seconds)) > 0:
        result.notes.append(f"{other / rest:.0%} without its start-up")
    return result


def make_training_result(trained: dict[str, Any], log: Path | None, gliner: dict[str, Any]) -> Result:
    best = gliner["best"]
    scores = [(trained["steps"], trained["scores"]["dev"]["relation"]["f1"])]
    if log:
        matches = re.findall(r"Step (\d+), dev: .*?relation_f1 ([\d.]+)", log.read_text("utf-8"))
        if not matches or int(matches[-1][0]) > trained["steps"]:
            raise ClinrelError(f"{log} is not the log of the model's training; give what `clinrel train` printed")
        scores += [(int(step), float(f1)) for step, f1 in matches]
    step = min((step for step, f1 in scores if f1 >= best["relation_f1"]), default=None)
    notes = [
        f"gliner: {best['relation_f1']:.1f} at epoch {best['epoch']} of {len(gliner['epochs'])}, "
        f"{'bf16' if gliner['bf16'] else 'fp32'}, threads: {gliner['threads']}",
        f"ours: by step {step} of {trained['steps']}" if step else f"ours: never, ending at {scores[0][1]:.1f}",
    ]
    seconds = trained["training_seconds"]
    if seconds is None:
        notes.append("our training was resumed, so its time is unknown")
    ours = seconds * step / trained["steps"] if seconds and step else None
    return Result("Training, to gliner's best dev F1", ours, best["seconds"], "time", notes)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", required=True, help="a model directory or a bundled model; not modified")
    parser.add_argument("--train_data", help="the data on which the peers are trained")
    parser.add_argument("--eval_data", required=True)
    parser.add_argument("--work", type=Path, required=True, help="keeps the peers' environments and models")
    parser.add_argument("--texts", nargs="+", help="the text to time (default: that of --train_data or --eval_data)")
    parser.add_argument("--characters", type=int, help="how much of it (default: by the encoder's size)")
    parser.add_argument("--only", nargs="+", choices=GROUPS + STEPS, help="(default: all rows but million)")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--encoder", help="for the peers (default: the model's base model, with as many layers)")
    parser.add_argument("--peer-epochs", type=int, help="of gliner (default: as cached, else 14, or 8 for Chinese)")
    parser.add_argument("--train_log", type=Path, help="what the model's training printed")
    parser.add_argument("--json", type=Path, help="(default: speed-MODEL.json under --work)")
    args = parser.parse_args()
    if any(
        count is not None and count < 1 for count in (args.characters, args.repeats, args.threads, args.peer_epochs)
    ):
        parser.error("--characters, --repeats, --threads and --peer-epochs must be 1 or more")
    args.model, args.work = Path(resolve_model(args.model)).resolve(), args.work.resolve()
    unavailable = set() if args.train_data else TRAINED_GROUPS
    args.only = args.only or [group for group in GROUPS if group not in {"million", *unavailable}]
    if groups := unavailable.intersection(args.only):
        parser.error(f"--only {min(groups)} needs --train_data")
    return args


def main(args: argparse.Namespace) -> None:
    os.environ.update({f"{library}_NUM_THREADS": str(args.threads) for library in ("OMP", "MKL", "RAYON")})
    torch.set_num_threads(args.threads)
    args.work.mkdir(parents=True, exist_ok=True)
    model = load_model(args.model, "cpu")
    trained = json.loads((args.model / "results.json").read_bytes())
    if not (encoder := args.encoder or trained["base_model"]):
        raise ClinrelError(f"{args.model} does not name its base model; add --encoder")
    train, dev = (load_corpus([path], empty="learn") if path else [] for path in (args.train_data, args.eval_data))
    layers, chinese = model.encoder.config.num_hidden_layers, str(trained["language"]).startswith("zh")
    peers = Peers(args.work, encoder, layers, train, dev, chinese, args.peer_epochs)
    if "train-flair" in args.only:
        logger.info("flair is in %s", peers.flair_model)
    if "train-gliner" in args.only:
        logger.info("gliner's best epoch: %s", peers.gliner_training["best"])
    if not set(args.only) - set(STEPS):
        return

    capabilities = torch.cpu.get_capabilities()
    instructions = [name for name in INSTRUCTION_SETS if capabilities.get(name)]
    cpu = f"{capabilities.get('cpu_name') or platform.machine()} ({', '.join(instructions)})"
    report = {"cpu": cpu, "threads": args.threads, "torch": torch.__version__, "encoder": encoder, "layers": layers}
    heading = f"{cpu}, threads: {args.threads}. {type(model).__name__} on {encoder}, {layers} layers."
    training = []
    if "training" in args.only:
        training.append(make_training_result(trained, args.train_log, peers.gliner_training))
        report["gliner_training"] = peers.gliner_training
    results = []
    if rows := [row for row in ROWS if row.group in args.only]:
        with ExitStack() as stack:
            candidates = Candidates(args, model, peers, stack)
            timed = time_round_robin(candidates, rows, args.repeats)
        characters, sentences = candidates.characters, len(candidates.sentences)
        results = [make_row_result(row, timed, characters) for row in rows]
        heading += f" {characters:,} characters in {sentences:,} sentences; the best of {args.repeats}."
        report |= {"characters": characters, "sentences": sentences}
        report["seconds"] = {name: candidate.seconds for name, candidate in timed.items()}
    results += training
    lines = ["| Work | clinrel | The other | Ratio | Notes |", "| --- " * 5 + "|", *map(Result.format_row, results)]
    print(heading, "", *lines, sep="\n")
    report["rows"] = [asdict(result) | {"ratio": result.ratio} for result in results]
    path = args.json or args.work / f"speed-{args.model.name}.json"
    path.write_text(json.dumps(report, indent=1))
    logger.info("Saved %s", path)


if __name__ == "__main__":
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%X")
    logger.setLevel(logging.INFO)
    try:
        main(parse_arguments())
    except ClinrelError as error:
        sys.exit(str(error))
