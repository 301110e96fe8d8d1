"""gliner in joint mode, from a plain encoder. Runs in its own environment, without clinrel."""

import re
from collections.abc import Iterator
from itertools import islice
from time import perf_counter
from typing import Any

import onnxruntime
import torch

# gliner needs a transformers whose DeBERTa module, unused here, is decorated with a function that torch has removed.
vars(torch.jit).setdefault("script", lambda function: function)

from gliner import GLiNER  # noqa: E402
from serving import Example, serve_requests  # noqa: E402
from torch.utils.data import DataLoader  # noqa: E402
from transformers import get_linear_schedule_with_warmup, set_seed  # noqa: E402

BATCH_SIZE = 8
ENCODER_RATE, HEAD_RATE = 1e-4, 5e-4
HIDDEN_SIZE, DROPOUT = 384, 0.2
MAX_SPAN_WIDTH = 12
# Spans are no wider than this fraction of the entities needs: each further word of width slows gliner down.
SPAN_COVERAGE = 0.995
PROBE_BATCHES = 3
INT8_FILE = "model_quantized.onnx"


class GlinerPeer:
    model: Any

    def configure(self, word_pattern: str, entity_types: list[str], relations: dict[str, Any]) -> None:
        self.word, self.entity_types, self.relation_types = re.compile(word_pattern), entity_types, sorted(relations)

    def create_model(self, encoder: str, examples: list[Example]) -> int:
        """Build a model with untrained heads, and return its maximum span width, which fits `examples`."""
        set_seed(0)
        widths = sorted(
            last - first + 1 for row in map(self._make_training_row, examples) for first, last, _ in row["ner"]
        )
        max_width = min(widths[int(SPAN_COVERAGE * len(widths))], MAX_SPAN_WIDTH)
        config = {"model_name": encoder, "hidden_size": HIDDEN_SIZE, "dropout": DROPOUT, "max_width": max_width}
        self._set_model(GLiNER.from_config(config | {"relations_layer": "none", "augment_data_prob": 0.0}))
        return max_width

    def start_training(self, encoder: str, examples: list[Example], epochs: int, try_bf16: bool) -> dict[str, Any]:
        """The optimiser and schedule are those of gliner's Trainer, with the faster, fused AdamW."""
        max_width, rows = self.create_model(encoder, examples), list(map(self._make_training_row, examples))
        collate = self.model.data_collator_class(
            self.model.config, data_processor=self.model.data_processor, prepare_labels=True
        )
        self.batches = DataLoader[Any](rows, BATCH_SIZE, shuffle=True, collate_fn=collate)  # type: ignore[arg-type]
        groups: dict[tuple[float, float], list[torch.Tensor]] = {}
        for name, parameter in self.model.named_parameters():
            rate = ENCODER_RATE if "token_rep_layer" in name else HEAD_RATE
            groups.setdefault((rate, 0.01 if parameter.ndim > 1 else 0.0), []).append(parameter)
        self.optimizer = torch.optim.AdamW(
            [{"params": group, "lr": rate, "weight_decay": decay} for (rate, decay), group in groups.items()],
            fused=True,
        )
        steps = epochs * len(self.batches)
        self.schedule = get_linear_schedule_with_warmup(self.optimizer, steps // 10, steps)
        sample = list(islice(self.batches, PROBE_BATCHES))
        probe = {bf16: self._time_backward(sample, bf16) for bf16 in (False, True)} if try_bf16 else {False: 0.0}
        self.bf16 = min(probe, key=probe.__getitem__)
        return {"bf16": self.bf16, "bf16_probe_seconds": probe, "max_width": max_width, "steps": steps}

    def train_epoch(self) -> None:
        for batch in self.batches:
            self._run_backward(batch, self.bf16)
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), 1.0, error_if_nonfinite=True)
            self.optimizer.step()
            self.schedule.step()

    def save(self, directory: str) -> None:
        self.model.save_pretrained(directory)

    def load(self, directory: str, variant: str = "fp32") -> None:
        if variant == "onnx":
            onnxruntime.disable_telemetry_events()
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads = torch.get_num_threads()
            options.add_session_config_entry("session.force_spinning_stop", "1")
            settings = {"load_onnx_model": True, "onnx_model_file": INT8_FILE, "session_options": options}
        else:
            settings = {"quantize": "int8" if variant == "int8" else None}
        self._set_model(GLiNER.from_pretrained(directory, local_files_only=True, **settings))

    def export(self, directory: str) -> None:
        self.model.export_to_onnx(directory, quantized_filename=INT8_FILE, quantize=True)

    def predict(
        self, examples: list[Example], batch_size: int, threshold: float, entity_threshold: float = 0.5
    ) -> list[Example]:
        order = sorted(range(len(examples)), key=lambda index: len(examples[index]["text"]))
        texts = [examples[index]["text"] for index in order]
        predictions = self.model.inference(
            texts,
            self.entity_types,
            self.relation_types,
            threshold=entity_threshold,
            relation_threshold=threshold,
            batch_size=batch_size,
        )
        results = {
            index: {
                "entities": [[entity["start"], entity["end"], entity["label"]] for entity in entities],
                "relations": [
                    [row["head"]["entity_idx"], row["tail"]["entity_idx"], row["relation"], row["score"]]
                    for row in relations
                ],
            }
            for index, entities, relations in zip(order, *predictions, strict=True)
        }
        return [results[index] for index in range(len(examples))]

    def _set_model(self, model: Any) -> None:
        self.model = model
        model.data_processor.words_splitter = self._split_words

    def _split_words(self, text: str) -> Iterator[tuple[str, int, int]]:
        return ((match[0], *match.span()) for match in self.word.finditer(text))

    def _make_training_row(self, example: Example) -> dict[str, Any]:
        words = list(self._split_words(example["text"]))
        firsts = {start: index for index, (_, start, _) in enumerate(words)}
        lasts = {end: index for index, (_, _, end) in enumerate(words)}
        spans = {
            index: (firsts[start], lasts[end], kind)
            for index, (start, end, kind) in enumerate(example["entities"])
            if start in firsts and end in lasts
        }
        positions = {index: position_index for position_index, index in enumerate(spans)}
        return {
            "tokenized_text": [word for word, _, _ in words],
            "ner": list(spans.values()),
            "relations": [
                (positions[head], positions[tail], kind)
                for head, tail, kind in example["relations"]
                if head in spans and tail in spans
            ],
            "ner_labels": self.entity_types,
            "rel_labels": self.relation_types,
        }

    def _run_backward(self, batch: dict[str, Any], bf16: bool) -> None:
        self.model.train()
        self.optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
            loss = self.model(**batch, reduction="sum", masking="none").loss
        loss.backward()

    def _time_backward(self, batches: list[dict[str, Any]], bf16: bool) -> float:
        """Return the time of the second pass: the first compiles kernels."""
        for _ in range(2):
            started = perf_counter()
            for batch in batches:
                self._run_backward(batch, bf16)
        return perf_counter() - started


if __name__ == "__main__":
    serve_requests(GlinerPeer())
