"""The `Trainer` of both architectures, with two learning rates and document-level dev scores."""

from typing import Any

import torch

from clinrel.evaluation.evaluator import Evaluation
from clinrel.modeling.documents import ClinrelError
from clinrel.training.trainer import ResumableTrainer


class RelationTrainer(ResumableTrainer):
    """`train_dataset` is a `WindowDataset`, and `eval_dataset` is a list of documents."""

    def create_optimizer(self, model: Any = None) -> torch.optim.Optimizer:
        if self.optimizer is None:
            groups: dict[tuple[float, float], list[torch.nn.Parameter]] = {}
            for name, parameter in self.model.named_parameters():
                rate = self.args.learning_rate if name.startswith("encoder.") else self.args.head_learning_rate
                groups.setdefault((rate, self.args.weight_decay if parameter.ndim > 1 else 0.0), []).append(parameter)
            optimizer_class, options = self.get_optimizer_cls_and_kwargs(self.args, self.model)
            self.optimizer: Any = optimizer_class(
                [{"params": group, "lr": rate, "weight_decay": decay} for (rate, decay), group in groups.items()],
                **options,
            )
        return self.optimizer

    def evaluate(self, *args: Any, **kwargs: Any) -> dict[str, float]:
        given_entities = self.model.config.objective == "relations"
        evaluation = Evaluation.run(self.model, self.eval_dataset, given_entities=given_entities)
        scores = evaluation.tune_thresholds().compute_scores()
        metrics = {f"eval_{kind}_f1": score["f1"] for kind, score in scores.items() if kind != "attribute_on_found"}
        best_metric_name = f"eval_{self.args.metric_for_best_model.removeprefix('eval_')}"
        if best_metric_name not in metrics:
            choices = ", ".join(name.removeprefix("eval_") for name in metrics)
            raise ClinrelError(f"`metric_for_best_model` must be one of {choices}")
        # A tie selects the later checkpoint, whose other heads have had more training.
        if self.state.best_metric == metrics[best_metric_name]:
            self.state.best_metric = None
        self.report_evaluation(metrics)
        return metrics
