"""Check training, pretraining and extraction on a GPU, and measure the extraction rate. Runs offline.

python benchmarks/gpu.py --model MODEL --encoder ENCODER --texts TEXTS.jsonl [--json REPORT.json]

- Training (on the starter corpus) and pretraining (on --texts) run briefly in bfloat16 and float16, and must end with
  finite losses and weights. Training must also have learned to find some entities.
- Extraction in each precision must be finite, and its relations are compared with those of float32 on the CPU.
- The bfloat16 rate, from text to documents, is divided by the bare encoder's rate on the same batches, already on the
  device. --texts is repeated as needed; it should exceed a million characters, or repeated windows are encoded once.

The exit status is 1 if a check fails.
"""

import argparse
import cProfile
import gc
import json
import math
import multiprocessing
import os
import pstats
import re
import subprocess
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import cycle, takewhile
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

os.environ["HF_HUB_OFFLINE"] = "1"  # read when huggingface_hub is imported

import torch
import transformers
from safetensors.torch import load_file

from clinrel.backends.precision import sample_texts
from clinrel.datasets_scripts.reader import read_documents
from clinrel.datasets_scripts.reading import ReadOptions
from clinrel.inference.loading import load_model
from clinrel.modeling.documents import ClinrelError, Document
from clinrel.modeling.models import ClinrelModel, MPNetForClinicalRelation
from clinrel.scoring import score_documents

PRECISION_OPTIONS = {"bfloat16": ["--bf16=true", "--fp16=false"], "float16": ["--bf16=false", "--fp16=true"]}
MIN_AGREEMENT = 99
MIN_RATE_FRACTION = 0.5
MAX_CHARACTERS = 20_000_000
PRETRAINING_CHARACTERS = 100_000
TRAINING_TIMEOUT_SECONDS = 300
MAX_REPLAYED_BATCHES = 60

Check = dict[str, Any]  # name, passed and details


def start_training_runs(
    args: argparse.Namespace, recipe: str, documents: list[Document], directory: Path, stack: ExitStack
) -> dict[str, subprocess.Popen[bytes]]:
    """Start the runs in parallel. Each writes the directory NAME and the log NAME.log."""
    texts = directory / "texts.jsonl"
    texts.write_text("".join(f"{json.dumps(item)}\n" for item in sample_texts(documents, PRETRAINING_CHARACTERS)))
    commands = {
        "training": ["train", recipe, f"--train_data=starter:{recipe}", f"--eval_steps={args.steps}"],
        "pretraining": ["pretrain", "tcm-mlm", f"--train_data={texts}", f"--head_warmup_steps={args.steps // 5 + 1}"],
    }
    shared = [f"--encoder={args.encoder}", f"--max_steps={args.steps}", f"--use_cpu={args.device == 'cpu'}"]
    shared += ["--logging_steps=1", "--logging_nan_inf_filter=false", "--disable_tqdm=true"]
    environment = os.environ | {"OMP_NUM_THREADS": str(max(torch.get_num_threads() // 8, 1))}
    processes = {}
    for stage, command in commands.items():
        for dtype in args.dtypes:
            name = f"{stage} in {dtype}"
            options = [*command, *shared, *PRECISION_OPTIONS[dtype], f"--output_dir={directory / name}"]
            with (directory / f"{name}.log").open("wb") as log:
                command_line = [sys.executable, "-m", "clinrel", *options]
                processes[name] = subprocess.Popen(command_line, stdout=log, stderr=log, env=environment)
            stack.callback(processes[name].kill)
    return processes


def check_training_run(name: str, process: subprocess.Popen[bytes], directory: Path, deadline: float) -> Check:
    try:
        status = f"exit status {process.wait(max(deadline - perf_counter(), 0))}"
    except subprocess.TimeoutExpired:
        process.kill()
        status = "timeout"
    log = (directory / f"{name}.log").read_text("utf-8", "replace")
    if process.wait():
        return {"name": name, "passed": False, "details": f"{status}: {log[-1500:]}"}
    weights = load_file(directory / name / "model.safetensors")
    results = json.loads((directory / name / "results.json").read_bytes())
    is_finite = all(weight.isfinite().all() for weight in weights.values())
    is_finite &= not re.search(r"(?i)loss\W{1,4}(nan|inf)\b", log)
    if name.startswith("pretraining"):
        metric, value = "perplexity", results["perplexity"]["after"]
    else:
        metric, value = "dev entity F1", results["scores"]["dev"]["entity"]["f1"]
    details = f"losses and weights are {'' if is_finite else 'not '}finite; {metric} {value:.1f}"
    return {"name": name, "passed": is_finite and 0 < value < math.inf, "details": details}


def check_extraction(model: ClinrelModel, dtype: str, sample: list[Document], expected: list[Document]) -> Check:
    name = f"extraction in {dtype}, against float32 on the CPU"
    try:
        scores = score_documents(expected, model.extract(sample))["relation"]
    except ClinrelError as error:  # raised for output that is not finite
        return {"name": name, "passed": False, "details": str(error)}
    details = "{correct} of the CPU's {gold} relations, {predicted} in all; agreement {f1:.2f} F1".format_map(scores)
    return {"name": name, "passed": scores["recall"] >= MIN_AGREEMENT, "details": details}


def synchronize_device(model: ClinrelModel) -> None:
    if model.device.type != "cpu":
        torch.accelerator.synchronize()


def iter_documents_for(documents: list[Document], seconds: float) -> Iterator[Document]:
    deadline = perf_counter() + seconds
    return takewhile(lambda _: perf_counter() < deadline, cycle(documents))


def measure_rate(model: ClinrelModel, documents: list[Document], worker_count: int, args: argparse.Namespace) -> Check:
    """Time extraction, with the start of its workers, then replay a sample of its batches through the encoder."""
    batches: list[dict[str, torch.Tensor]] = []
    gc.collect()  # a forked worker must not be the one to free CUDA tensors
    options = {"num_workers": worker_count, "batch_tokens": args.batch_tokens}
    with model.encoder.register_forward_pre_hook(lambda module, _, inputs: batches.append(inputs), with_kwargs=True):
        start = perf_counter()
        deque(model.extract(iter_documents_for(documents, args.seconds), **options), maxlen=0)
        synchronize_device(model)
        rate = 1 / (perf_counter() - start) * count_tokens(batches)
    batches = batches[:MAX_REPLAYED_BATCHES]
    with torch.inference_mode():
        start = perf_counter()
        for batch in batches:
            model.encode(batch["input_ids"], batch["attention_mask"])
        synchronize_device(model)
        encoder_rate = 1 / (perf_counter() - start) * count_tokens(batches)
    return {
        "name": f"bfloat16 rate with num_workers={worker_count}",
        "passed": rate >= MIN_RATE_FRACTION * encoder_rate,
        "details": f"{rate / encoder_rate:.0%} of the bare encoder's: {rate:,.0f} and {encoder_rate:,.0f} tokens/s",
    }


def count_tokens(batches: list[dict[str, torch.Tensor]]) -> int:
    return sum(int(batch["attention_mask"].sum()) for batch in batches)


def iter_checks(args: argparse.Namespace) -> Iterator[Check]:
    documents = sample_texts(read_documents([args.texts], ReadOptions(labels=False)), MAX_CHARACTERS)
    model = load_model(args.model, "cpu")
    recipe = "trials" if isinstance(model, MPNetForClinicalRelation) else "tcm"
    with TemporaryDirectory() as directory, ExitStack() as stack:
        deadline = perf_counter() + args.timeout
        processes = start_training_runs(args, recipe, documents, Path(directory), stack) if args.steps else {}
        sample = sample_texts(documents, args.check_characters)
        expected = model.extract(sample)
        for dtype in ("float32", *args.dtypes):
            model = load_model(args.model, args.device)
            model.encoder.to(getattr(torch, dtype))
            yield check_extraction(model, dtype, sample, expected)
        for name, process in processes.items():
            yield check_training_run(name, process, Path(directory), deadline)

    model = load_model(args.model, args.device)
    model.encoder.to(torch.bfloat16)
    deque(model.extract(iter_documents_for(documents, args.seconds / 5), batch_tokens=args.batch_tokens), maxlen=0)
    for worker_count in args.num_workers:
        yield measure_rate(model, documents, worker_count, args)
    if args.profile:
        with cProfile.Profile() as profile:
            measure_rate(model, documents, max(args.num_workers), args)
        pstats.Stats(profile).sort_stats("tottime").print_stats(40)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", required=True, help="a trained model's directory")
    parser.add_argument("--encoder", required=True, help="a pretrained encoder's directory")
    parser.add_argument("--texts", required=True, help="documents in the model's language")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--dtypes", nargs="+", choices=PRECISION_OPTIONS, default=list(PRECISION_OPTIONS))
    parser.add_argument("--steps", type=int, default=60, help="of each training run; 0 skips them")
    parser.add_argument("--timeout", type=float, default=TRAINING_TIMEOUT_SECONDS, help="of the training runs")
    parser.add_argument("--check-characters", type=int, default=120_000, help="how much text to compare with the CPU")
    parser.add_argument("--seconds", type=float, default=5, help="how long to feed text in each rate measurement")
    parser.add_argument("--num-workers", type=int, nargs="+", default=[0, 8], help="one rate measurement for each")
    parser.add_argument("--batch-tokens", type=int)
    parser.add_argument("--profile", action="store_true", help="also print where the main process spends its time")
    parser.add_argument("--json", type=Path, help="write the report to this file")
    return parser.parse_args()


def main() -> int:
    args = parse_arguments()
    if args.device != "cpu" and not torch.cuda.is_available():
        raise ClinrelError("no CUDA device is available; --device cpu only tests this script")
    if sys.platform == "linux":  # forkserver would spend a short measurement on importing torch in each worker
        multiprocessing.set_start_method("fork")
    device = "CPU" if args.device == "cpu" else torch.cuda.get_device_name(args.device)
    setup = f"{device}, torch {torch.__version__}, transformers {transformers.__version__}"
    print(setup, flush=True)
    checks = []
    for check in iter_checks(args):
        print(f"{'ok  ' if check['passed'] else 'FAIL'} {check['name']}: {check['details']}", flush=True)
        checks.append(check)
        if args.json:
            args.json.write_text(json.dumps({"setup": setup, "checks": checks}, indent=1))
    return int(not all(check["passed"] for check in checks))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except ClinrelError as error:
        sys.exit(str(error))
