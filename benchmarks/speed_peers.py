"""The peers of speed.py: their environments, their processes and their cached trainings."""

import json
import logging
import subprocess
import sys
import venv
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from clinrel.inference.loading import load_encoder
from clinrel.modeling.documents import ClinrelError, Document, get_extent, make_entity
from clinrel.modeling.schema import Schema
from clinrel.modeling.sentences import split_sentences
from clinrel.modeling.words import UNSPACED
from clinrel.scoring import THRESHOLDS, compute_score_curve, find_best_threshold, score_documents
from clinrel.training.run_arguments import has_bfloat16
from clinrel.utils.hashing import compute_digest

logger = logging.getLogger("speed")

SCRIPTS = Path(__file__).parent / "peers"
# gliner's sentence_entities words, but each Chinese character is one.
WORD_PATTERN = rf"[^\W{UNSPACED}]+(?:-[^\W{UNSPACED}]+)*|\S"
ENGLISH_EPOCHS, CHINESE_EPOCHS = 14, 8
FLAIR_STEPS = 10
SCORING_BATCH_SIZE = 8

Example = dict[str, Any]  # one sentence, as in peers/serving.py


class PeerError(ClinrelError):
    def __init__(self, name: str, method: str, log: Path) -> None:
        self.method = method
        self.cause = log.read_text("utf-8", "replace").strip().rpartition("\n")[2][:300]
        super().__init__(f"{name} failed in {method} ({self.cause}); see {log}")


@dataclass
class Peer:
    name: str
    process: subprocess.Popen[str]
    log: Path

    def call_timed(self, method: str, **arguments: Any) -> tuple[Any, float]:
        """Return the result, and its duration by the peer's clock, which excludes the pipe."""
        assert self.process.stdin and self.process.stdout
        print(json.dumps([method, arguments], default=str), file=self.process.stdin, flush=True)
        if not (response := self.process.stdout.readline()):
            self.process.wait()
            raise PeerError(self.name, method, self.log)
        result, seconds = json.loads(response)
        return result, seconds

    def call(self, method: str, **arguments: Any) -> Any:
        return self.call_timed(method, **arguments)[0]


def create_peer_environment(name: str, work_directory: Path) -> Path:
    """Create the peer's virtual environment. It falls back on our packages, so both use the same torch."""
    directory, requirements = work_directory / f"env-{name}", SCRIPTS / f"{name}-requirements.txt"
    builder = venv.EnvBuilder(symlinks=True)
    python = Path(builder.ensure_directories(directory).env_exe)
    stamp, expected = directory / "installed.txt", f"{requirements.read_text()}torch=={torch.__version__}\n"
    if not stamp.is_file() or stamp.read_text() != expected:
        logger.info("Installing %s in %s", name, directory)
        builder.create(directory)
        query = "import sysconfig; print(sysconfig.get_path('purelib'))"
        packages = Path(subprocess.check_output([python, "-c", query], text=True).strip())
        (packages / "clinrel-environment.pth").write_text(f"{Path(torch.__file__).parents[1]}\n")
        pip = [sys.executable, "-m", "pip", "--python", str(python), "install", "--quiet", "--no-warn-conflicts"]
        subprocess.run([*pip, "-r", requirements], check=True, stdout=sys.stderr)
        stamp.write_text(expected)
    return python


def make_sentence_examples(documents: Sequence[Document]) -> list[Example]:
    """Return the sentences with their labels. Relations across sentences are omitted: the peers cannot learn them."""
    examples = []
    for index, document in enumerate(documents):
        entities, relations = document.get("entities", []), document.get("relations", [])
        for start, end in split_sentences(document["text"], map(get_extent, entities)):
            sentence_entities = sorted(
                (entity for entity in entities if start <= get_extent(entity)[0] < end), key=get_extent
            )
            position = {entity["id"]: entity_index for entity_index, entity in enumerate(sentence_entities)}
            examples.append(
                {
                    "document": index,
                    "start": start,
                    "text": document["text"][start:end],
                    "entities": [
                        [*(offset - start for offset in get_extent(entity)), entity["type"]]
                        for entity in sentence_entities
                    ],
                    "relations": [
                        [position[relation["head"]], position[relation["tail"]], relation["type"]]
                        for relation in relations
                        if relation["head"] in position and relation["tail"] in position
                    ],
                }
            )
    return examples


def predict_with_gliner(peer: Peer, gold: Sequence[Document], threshold: float) -> list[Document]:
    predictions: list[Document] = [{"id": item["id"], "text": item["text"]} for item in gold]
    examples = make_sentence_examples(predictions)
    results = peer.call("predict", examples=examples, batch_size=SCORING_BATCH_SIZE, threshold=threshold)
    for example, result in zip(examples, results, strict=True):
        document, shift = predictions[example["document"]], example["start"]
        document.setdefault("entities", []).extend(
            make_entity(f"{shift}.{index}", kind, [(start + shift, end + shift)], document["text"])
            for index, (start, end, kind) in enumerate(result["entities"])
        )
        document.setdefault("relations", []).extend(
            {"type": kind, "head": f"{shift}.{head}", "tail": f"{shift}.{tail}", "score": score}
            for head, tail, kind, score in result["relations"]
        )
    return predictions


@dataclass
class Peers:
    """The peers for one encoder and corpus, cached under `work_directory` for any model of the same two."""

    work_directory: Path
    encoder: str
    layers: int
    train: list[Document]  # empty: gliner is call_timed untrained
    dev: list[Document]
    chinese: bool
    epochs: int | None

    @cached_property
    def schema(self) -> Schema:
        return Schema.from_corpus(self.train or self.dev)

    @cached_property
    def directory(self) -> Path:
        corpus = [[item["text"], item["entities"], item["relations"]] for item in self.train + self.dev]
        key = compute_digest([self.encoder, json.dumps(corpus, sort_keys=True)])[:8]
        directory = self.work_directory / f"{Path(self.encoder).name}-{self.layers}-layers-{key}"
        directory.mkdir(parents=True, exist_ok=True)
        return directory

    @cached_property
    def plain_encoder(self) -> Path:
        for part in load_encoder(self.encoder, self.layers):
            part.save_pretrained(self.directory / "encoder")
        return self.directory / "encoder"

    @contextmanager
    def start(self, name: str, purpose: str) -> Iterator[Peer]:
        command = [create_peer_environment(name, self.work_directory), SCRIPTS / f"{name}_peer.py"]
        log, pipe = self.directory / f"{name}-{purpose}.log", subprocess.PIPE
        with (
            log.open("wb") as errors,
            subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=errors, text=True) as process,
        ):
            peer, schema = Peer(name, process, log), self.schema
            try:
                peer.call(
                    "configure", word_pattern=WORD_PATTERN, entity_types=schema.entity_types, relations=schema.relations
                )
                yield peer
            finally:
                process.kill()

    @cached_property
    def flair_model(self) -> Path:
        """Briefly trained: with given entities, its speed does not depend on its weights."""
        if not (path := self.directory / "flair.pt").is_file():
            with self.start("flair", "training") as peer:
                examples, staged = make_sentence_examples(self.train), path.with_suffix(".part")
                peer.call("train", encoder=self.plain_encoder, examples=examples, steps=FLAIR_STEPS, path=staged)
            staged.replace(path)
        return path

    @cached_property
    def gliner_training(self) -> dict[str, Any]:
        """The record of the training whose best epoch is in the directory `gliner`."""
        path = self.directory / "gliner-training.json"
        if path.is_file() and self.epochs in (None, len((record := json.loads(path.read_bytes()))["epochs"])):
            return record
        path.unlink(missing_ok=True)
        with self.start("gliner", "training") as peer:
            record = self._train_gliner(peer, self.epochs or (CHINESE_EPOCHS if self.chinese else ENGLISH_EPOCHS))
        path.write_text(json.dumps(record, indent=1))
        return record

    def _train_gliner(self, peer: Peer, epochs: int) -> dict[str, Any]:
        options = {
            "examples": make_sentence_examples(self.train),
            "epochs": epochs,
            "try_bf16": has_bfloat16(on_cpu=True),
        }
        record = peer.call("start_training", encoder=self.plain_encoder, **options)
        logger.info("Training gliner in %s: %s", self.directory, record)
        record |= {"threads": torch.get_num_threads(), "epochs": []}
        seconds = 0.0
        for epoch in range(1, epochs + 1):
            seconds += peer.call_timed("train_epoch")[1]
            predictions = predict_with_gliner(peer, self.dev, min(THRESHOLDS))
            threshold = find_best_threshold(self.dev, predictions)
            entry = {
                "epoch": epoch,
                "seconds": round(seconds, 1),
                "entity_f1": round(score_documents(self.dev, predictions)["entity"]["f1"], 2),
                "relation_f1": round(compute_score_curve(self.dev, predictions, [threshold])[0]["f1"], 2),
                "threshold": threshold,
            }
            logger.info("gliner: %s", entry)
            record["epochs"].append(entry)
            if "best" not in record or entry["relation_f1"] > record["best"]["relation_f1"]:
                record["best"] = entry
                peer.call("save", directory=self.directory / "gliner")
        return record
