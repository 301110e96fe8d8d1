"""What speed.py times. Each public property of `Candidates` is set up on first use, and gives a `Candidate`."""

import json
import subprocess
import sys
from argparse import Namespace
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import permutations
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import torch
from speed_peers import Example, Peer, PeerError, Peers, make_sentence_examples, predict_with_gliner
from torch import Tensor

from clinrel.backends.precision import sample_texts
from clinrel.datasets_scripts.reader import read_documents
from clinrel.datasets_scripts.reading import ReadOptions
from clinrel.inference.loading import load_model
from clinrel.modeling.documents import ClinrelError, Document
from clinrel.modeling.models import ClinrelModel
from clinrel.modeling.pipeline import ClinicalRelationPipeline
from clinrel.scoring import score_documents

GLINER_BATCH_SIZES = (1, 4, 8, 16, 32)
FLAIR_BATCH_SIZES = (8, 16, 32, 64)
ENCODER_BATCH_TOKENS = (512, 1024, 2048, 4096)
LATENCY_SENTENCES = 20
MILLION = 1_000_000
# The default input costs the encoder about this many tokens times weights, whatever its size and language.
DEFAULT_WORK, MIN_TOKENS = 1.5e11, 3_000


@dataclass
class Candidate:
    run: Callable[[], float] | None  # gives seconds; None where it cannot run, and the note says why
    note: str = ""
    repeated: bool = True
    seconds: list[float] = field(default_factory=list)


def measure_seconds(function: Callable[..., object], *arguments: Any, **options: Any) -> float:
    started = perf_counter()
    function(*arguments, **options)
    return perf_counter() - started


def run_command(*arguments: object) -> None:
    command = [sys.executable, "-m", "clinrel", *map(str, arguments)]
    if (process := subprocess.run(command, capture_output=True, text=True)).returncode:
        raise ClinrelError(f"clinrel {arguments[0]} failed: {process.stderr.strip() or 'run it to see why'}")


def make_documents(texts: Iterable[str]) -> list[Document]:
    return [{"id": str(index), "text": text} for index, text in enumerate(texts)]


def find_best_batch_size(
    run: Callable[..., float], examples: list[Example], cost: Callable[[Example], int], sizes: Sequence[int]
) -> int:
    """Return the fastest of `sizes`, measured on the sentences nearest the median length."""
    ordered = sorted(filter(cost, examples), key=lambda example: len(example["text"]))
    sample: list[Example] = []
    for example in sorted(ordered, key=lambda item: abs(len(item["text"]) - len(ordered[len(ordered) // 2]["text"]))):
        sample.append(example)
        if sum(map(cost, sample)) >= max(sizes):
            break
    timings = [(run(examples=sample, batch_size=size), size) for _ in range(2) for size in sizes]
    return min(timings)[1]


def time_prediction(peer: Peer, **arguments: Any) -> float:
    return peer.call_timed("predict", **arguments)[1]


class Candidates:
    def __init__(self, args: Namespace, model: ClinrelModel, peers: Peers, stack: ExitStack) -> None:
        self.args, self.model, self.peers, self.stack = args, model, peers, stack
        self.temporary_directory = Path(stack.enter_context(TemporaryDirectory(dir=args.work)))
        self.extract = ClinicalRelationPipeline(model=model, device="cpu")
        source = read_documents(args.texts or [args.train_data or args.eval_data], ReadOptions(labels=False))
        if not (texts := [item["text"] for item in sample_texts(source, 2 * MILLION) if item["text"].strip()]):
            raise ClinrelError("--texts holds no text; give some")
        self.texts = list(dict.fromkeys(texts))
        self.characters: int = args.characters or self._compute_default_characters()
        self.documents = self._take_documents(self.characters)
        self.sentences = make_sentence_examples(self.documents)
        self.latency_sentences = self.sentences[:: max(len(self.sentences) // LATENCY_SENTENCES, 1)][:LATENCY_SENTENCES]
        self.labelled = peers.dev[: len(sample_texts(peers.dev, self.characters // 4))]
        self.extract(self.documents[:5])

    @cached_property
    def pipeline(self) -> Candidate:
        return Candidate(partial(measure_seconds, self.extract, self.documents))

    @cached_property
    def onnx(self) -> Candidate:
        float32, int8 = (
            score_documents(self.peers.dev, model.extract(self.peers.dev))["relation"]["f1"]
            for model in (self.model, self._onnx_model)
        )
        note = f"our dev F1 {int8:.1f} in int8, {float32:.1f} in fp32"
        return Candidate(partial(measure_seconds, self._onnx_model.extract, self.documents), note)

    @cached_property
    def onnx_latency(self) -> Candidate:
        return self._make_latency_candidate(self._onnx_model)

    @cached_property
    def encoder(self) -> Candidate:
        """Replays the encoder's inputs, at the batch budget that suited the encoder best."""
        _, budget, batches = min(map(self._time_encoder_batches, ENCODER_BATCH_TOKENS))

        @torch.inference_mode()
        def run() -> float:
            return sum(measure_seconds(self.model.encode, **batch) for batch in batches)

        return Candidate(run, f"encoder batches of {budget} tokens")

    @cached_property
    def given(self) -> Candidate:
        inputs = [
            {**item, "entities": [{**entity, "attributes": []} for entity in item["entities"]]}
            for item in self.labelled
        ]
        self.extract(inputs, given_entities=True)
        return Candidate(
            partial(measure_seconds, self.extract, inputs, given_entities=True), f"{len(inputs)} dev documents"
        )

    @cached_property
    def latency(self) -> Candidate:
        return self._make_latency_candidate(self.model)

    @cached_property
    def one_document(self) -> Candidate:
        return self._make_pipeline_candidate(["\n\n".join(self._take_thirds(1))])

    @cached_property
    def one_document_tenfold(self) -> Candidate:
        return self._make_pipeline_candidate(["\n\n".join(self._take_thirds(10))])

    @cached_property
    def many_documents(self) -> Candidate:
        return self._make_pipeline_candidate(self._take_thirds(1))

    @cached_property
    def many_documents_tenfold(self) -> Candidate:
        return self._make_pipeline_candidate(self._take_thirds(10))

    @cached_property
    def million(self) -> Candidate:
        text = "\n\n".join(item["text"] for item in self._take_documents(MILLION))[:MILLION]
        return Candidate(partial(measure_seconds, self.extract, text), "timed once", repeated=False)

    @cached_property
    def command_line(self) -> Candidate:
        return self._make_command_candidate("tenfold", self._take_thirds(10))

    @cached_property
    def command_line_start(self) -> Candidate:
        return self._make_command_candidate("sentence", [self.sentences[0]["text"]])

    @cached_property
    def help(self) -> Candidate:
        run_command("--help")
        return Candidate(partial(measure_seconds, run_command, "--help"))

    @cached_property
    def check(self) -> Candidate:
        run_command("check", self.args.eval_data)
        return Candidate(
            partial(measure_seconds, run_command, "check", self.args.eval_data), f"{len(self.peers.dev)} documents"
        )

    @cached_property
    def gliner(self) -> Candidate:
        return self._make_gliner_candidate(self._gliner_fp32)

    @cached_property
    def gliner_latency(self) -> Candidate:
        run = partial(time_prediction, self._gliner_fp32, **self._thresholds, batch_size=1)
        run(examples=self.latency_sentences[:1])
        return Candidate(lambda: fmean(run(examples=[example]) for example in self.latency_sentences))

    @cached_property
    def gliner_int8(self) -> Candidate:
        return self._make_quantized_candidate("int8")

    @cached_property
    def gliner_onnx(self) -> Candidate:
        return self._make_quantized_candidate("onnx")

    @cached_property
    def flair(self) -> Candidate:
        path = self.peers.flair_model
        peer = self.stack.enter_context(self.peers.start("flair", "fp32"))
        peer.call("load", path=path)
        type_pairs = {tuple(pair) for pairs in self.peers.schema.relations.values() for pair in pairs}

        def count_pairs(example: Example) -> int:
            return sum((head[2], tail[2]) in type_pairs for head, tail in permutations(example["entities"], 2))

        examples = make_sentence_examples(self.labelled)
        size = find_best_batch_size(partial(time_prediction, peer), examples, count_pairs, FLAIR_BATCH_SIZES)
        expected = sum(map(count_pairs, examples))

        def run() -> float:
            predictions, seconds = peer.call_timed("predict", examples=examples, batch_size=size)
            if predictions["pairs"] != expected:
                raise ClinrelError(
                    f"flair classified {predictions['pairs']} of the {expected} pairs; do entities overlap?"
                )
            return seconds

        return Candidate(run, f"flair: {expected} pairs, batch {size}")

    @cached_property
    def _onnx_model(self) -> ClinrelModel:
        return load_model(self.args.model, backend="onnx")

    @property
    def _thresholds(self) -> dict[str, float]:
        if not self.peers.train:  # no span passes, so gliner scores no pairs: a lower bound on its time
            return {"threshold": 1.0, "entity_threshold": 1.0}
        return {"threshold": self.peers.gliner_training["best"]["threshold"]}

    @cached_property
    def _gliner_fp32(self) -> Peer:
        return self._load_gliner("fp32")

    def _make_latency_candidate(self, model: ClinrelModel) -> Candidate:
        model.extract(self.latency_sentences[0]["text"])
        return Candidate(
            lambda: fmean(measure_seconds(model.extract, example["text"]) for example in self.latency_sentences)
        )

    def _load_gliner(self, variant: str) -> Peer:
        if self.peers.train and not self.peers.gliner_training["best"]["relation_f1"]:
            raise ClinrelError("gliner's dev F1 is 0, so its speed is not representative; raise --peer-epochs")
        peer, directory = self.stack.enter_context(self.peers.start("gliner", variant)), self.peers.directory / "gliner"
        if not self.peers.train:
            peer.call("create_model", encoder=self.peers.plain_encoder, examples=make_sentence_examples(self.peers.dev))
            return peer
        if variant == "onnx":
            peer.call("load", directory=directory)
            directory = self.temporary_directory / "gliner"
            peer.call("export", directory=directory)
        peer.call("load", directory=directory, variant=variant)
        return peer

    def _make_gliner_candidate(self, peer: Peer, f1: float | None = None) -> Candidate:
        run = partial(time_prediction, peer, **self._thresholds)
        size = find_best_batch_size(run, self.sentences, lambda _: 1, GLINER_BATCH_SIZES)
        if self.peers.train:
            quality = f"dev F1 {self.peers.gliner_training['best']['relation_f1'] if f1 is None else f1:.1f}"
        else:
            quality = "untrained and scoring no pairs, so the ratio is a lower bound"
        return Candidate(partial(run, examples=self.sentences, batch_size=size), f"gliner: batch {size}, {quality}")

    def _make_quantized_candidate(self, variant: str) -> Candidate:
        try:
            peer = self._load_gliner(variant)
            predictions = predict_with_gliner(peer, self.peers.dev, self._thresholds["threshold"])
            if not (f1 := score_documents(self.peers.dev, predictions)["relation"]["f1"]):
                return Candidate(None, "gliner finds no right relation in this form")
            return self._make_gliner_candidate(peer, f1)
        except PeerError as error:
            return Candidate(None, f"gliner fails in `{error.method}`: {error.cause}")

    def _make_pipeline_candidate(self, texts: list[str]) -> Candidate:
        return Candidate(partial(measure_seconds, self.extract, texts))

    def _make_command_candidate(self, name: str, texts: list[str]) -> Candidate:
        path, output = (
            self.temporary_directory / f"{name}.jsonl",
            self.temporary_directory / f"{name}-predictions.jsonl",
        )
        path.write_text("".join(f"{json.dumps(document)}\n" for document in make_documents(texts)))
        options = ["--output", output, "--overwrite", "--device", "cpu"]
        return Candidate(partial(measure_seconds, run_command, "extract", self.args.model, path, *options))

    def _take_documents(self, characters: int) -> list[Document]:
        """Text is never repeated, because clinrel would encode a repeated window once."""
        if (available := sum(map(len, self.texts))) < characters:
            raise ClinrelError(f"--texts has {available:,} characters, and these rows need {characters:,}")
        return sample_texts(make_documents(self.texts), characters)

    def _take_thirds(self, count: int) -> list[str]:
        return [item["text"] for item in self._take_documents(self.characters // 3 * count)]

    def _compute_default_characters(self) -> int:
        weights = sum(weight.numel() for name, weight in self.model.encoder.named_parameters() if "layer." in name)
        sample = "\n".join(self.texts)[:20_000]
        tokens = len(self.extract.model.tokenizer(sample, verbose=False)["input_ids"])
        return int(round(max(DEFAULT_WORK / weights, MIN_TOKENS) * len(sample) / tokens, -3))

    def _time_encoder_batches(self, budget: int) -> tuple[float, int, list[dict[str, Tensor]]]:
        batches: list[dict[str, Tensor]] = []
        with self.model.encoder.register_forward_pre_hook(
            lambda _, __, inputs: batches.append(inputs), with_kwargs=True
        ):
            self.extract(self.documents, batch_tokens=budget)
        with torch.inference_mode():
            return sum(measure_seconds(self.model.encode, **batch) for batch in batches), budget, batches
