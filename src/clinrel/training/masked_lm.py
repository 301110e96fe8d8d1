"""Masked language modelling. The order and the masks are functions of the seed and the epoch, so resuming is exact."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from accelerate.utils import send_to_device
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import Dataset
from transformers.utils import SAFE_WEIGHTS_NAME

from clinrel.modeling.documents import ClinrelError
from clinrel.training.trainer import ResumableTrainer

IGNORE_INDEX = -100
Example = tuple[np.ndarray, np.ndarray]  # input ids and labels


class MaskedSequences(Dataset[Example]):
    """Indexed by (epoch, sequence index). As in BERT, 80% of selected tokens are masked, 10% replaced and 10% kept."""

    def __init__(self, sequences: Any, tokenizer: Any, mask_rate: float, seed: int) -> None:
        self.sequences, self.mask_rate, self.seed = sequences, mask_rate, seed
        self.mask_id, self.pad_id = tokenizer.mask_token_id, tokenizer.pad_token_id or 0
        self.boundary_ids = tokenizer("").input_ids  # [CLS] and [SEP]
        self.special_ids = np.array(tokenizer.all_special_ids)
        self.regular_ids = np.setdiff1d(np.arange(len(tokenizer)), self.special_ids)

    def __len__(self) -> int:
        return len(self.sequences)

    def __getitem__(self, key: tuple[int, int]) -> Example:
        rng = np.random.default_rng([self.seed, *key])
        ids = np.array([*self.boundary_ids[:1], *self.sequences[key[1]]["input_ids"], *self.boundary_ids[1:]], np.int64)
        candidates = np.flatnonzero(~np.isin(ids, self.special_ids))
        selected = rng.permutation(candidates)[: max(1, round(self.mask_rate * len(candidates)))]
        labels = np.full_like(ids, IGNORE_INDEX)
        labels[selected] = ids[selected]
        draws = rng.random(len(selected))
        random_ids = rng.choice(self.regular_ids, len(selected))
        ids[selected] = np.select([draws < 0.8, draws < 0.9], [self.mask_id, random_ids], ids[selected])
        return ids, labels

    def collate(self, examples: Sequence[Example]) -> dict[str, Tensor]:
        ids, labels = ([torch.from_numpy(row) for row in rows] for rows in zip(*examples, strict=True))
        return {
            "input_ids": pad_sequence(ids, True, self.pad_id),  # [B, T]
            "attention_mask": pad_sequence([torch.ones_like(row) for row in ids], True),  # [B, T]
            "labels": pad_sequence(labels, True, IGNORE_INDEX),  # [B, T]
        }

    def get_order(self, epoch: int, batch_size: int) -> list[int]:
        return np.random.default_rng([self.seed, epoch]).permutation(len(self)).tolist()


def compute_summed_loss(model: Any, encoder: torch.nn.Module, batch: dict[str, Tensor]) -> Tensor:
    """`encoder` is the base model of `model`. The head costs as much as two layers, so it skips unmasked tokens."""
    selected = batch["labels"] != IGNORE_INDEX

    def select_positions(module: Any, arguments: Any, output: Any) -> None:
        output.last_hidden_state = output.last_hidden_state[selected][None]  # [1, M, H]

    with encoder.register_forward_hook(select_positions):
        logits = model(input_ids=batch["input_ids"], attention_mask=batch["attention_mask"]).logits[0]  # [M, V]
    return cross_entropy(logits.float(), batch["labels"][selected], reduction="sum")


class MaskedLMTrainer(ResumableTrainer):
    model: Any
    model_wrapped: Any
    eval_dataset: MaskedSequences
    loss_is_scaled_for_ga = True

    def get_batch_samples(self, *args: Any, **kwargs: Any) -> tuple[list[dict[str, Tensor]], Tensor]:
        """Return the batches of one step, and their masked token count summed over all processes."""
        batches, _ = super().get_batch_samples(*args, **kwargs)
        zero = torch.zeros((), dtype=torch.long, device=self.args.device)
        count = sum(((batch["labels"] != IGNORE_INDEX).sum() for batch in batches), zero)
        return batches, self.accelerator.reduce(count, "sum")

    def compute_loss(
        self, model: Any, inputs: dict[str, Tensor], return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Tensor:
        # Gradients are averaged over processes, and the count already includes all of them.
        scale = self.args.world_size / num_items_in_batch.clamp(1)
        return compute_summed_loss(model, self.model.base_model, inputs) * scale

    def train(self, *args: Any, **kwargs: Any) -> Any:
        output = super().train(*args, **kwargs)
        # Both perplexities are measured in full precision.
        self.model_wrapped = self.accelerator.unwrap_model(self.model_wrapped, keep_fp32_wrapper=False)
        return output

    @torch.no_grad()
    def compute_perplexity(self) -> float:
        """Return the perplexity of the validation text, always with the same masks."""
        dataset, batch_size = self.eval_dataset, self.args.per_device_eval_batch_size
        self.model.eval()
        loss, token_count = 0.0, 0
        for start in range(0, len(dataset), batch_size):
            examples = [dataset[0, index] for index in range(start, min(start + batch_size, len(dataset)))]
            batch = send_to_device(dataset.collate(examples), self.args.device)
            loss += compute_summed_loss(self.model, self.model.base_model, batch).item()
            token_count += int((batch["labels"] != IGNORE_INDEX).sum())
        if not token_count:
            raise ClinrelError("all validation text is unknown to the tokenizer; choose an `encoder` for its language")
        if not loss / token_count < math.log(torch.finfo(torch.float64).max):
            raise self.create_divergence_error()
        return math.exp(loss / token_count)

    def evaluate(self, *args: Any, **kwargs: Any) -> dict[str, float]:
        perplexity = self.compute_perplexity()
        metrics = {"eval_perplexity": perplexity, "eval_loss": math.log(perplexity)}
        self.report_evaluation(metrics)
        return metrics

    def save_weights(self, directory: Path) -> None:
        # `save_pretrained` omits tied weights and restores legacy names (LayerNorm.gamma), which Trainer cannot load.
        weights = {name: tensor.to("cpu", copy=True).contiguous() for name, tensor in self.model.state_dict().items()}
        safetensors.torch.save_file(weights, directory / SAFE_WEIGHTS_NAME, {"format": "pt"})
        self.model.config.save_pretrained(directory)
