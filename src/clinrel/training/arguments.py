"""The options of fine-tuning."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Literal

from clinrel.modeling.documents import ClinrelError
from clinrel.modeling.findings import Roles
from clinrel.training.run_arguments import RunArguments, define_option


@dataclass
class FineTuningArguments(RunArguments):
    """The options of `train_model`: every `TrainingArguments` field, and the training options of the reference.

    `from_recipe` starts from a recipe. Paths may be `str` or `PathLike`, and a list option accepts a single value.

    Args:
        train_data: Labelled files, directories or corpus specifiers.
        output_dir: The checkpoint directory to write.
        encoder: The Hub name or directory of the encoder to start from.
        init_from: A trained model to start from, instead of `encoder`.
        eval_data: The dev data. By default, `dev_share` of the training documents.
        test_data: Data that is scored once, after training.
        unlabeled_data: Text for self-training.

    Raises:
        ClinrelError: If an option has an invalid value.

    Example:
        >>> FineTuningArguments(train_data="my-corpus", encoder="my-encoder", output_dir="out").dev_share
        0.15
    """

    model: Literal["MPNetForClinicalRelation", "BertForMultiHeadJointRE"] = define_option(
        "MPNetForClinicalRelation", "the architecture"
    )
    test_data: list[str] = define_option([], "data that is scored once, after training")
    dev_share: float = define_option(0.15, "the fraction of documents for the dev split, without --eval_data")
    group_column: str | None = define_option(None, "a column, such as a patient id, whose groups no split divides")
    folds: int = define_option(0, "also cross-validate with this many folds")
    learning_curve: bool = define_option(False, "also train on a quarter and on half of the data, and score both")
    report: str | None = define_option(None, "write the evaluation report of the test or dev data to this HTML file")
    corpus: str | None = define_option(None, "the starter or public corpus that the recipe is for")
    entity_types: list[str] = define_option([], "learn and score only these entity types")
    empty_documents: Literal["ask", "skip", "learn"] = define_option("ask", "the policy for unannotated documents")
    init_from: str | None = define_option(None, "start from this trained or bundled model instead of an encoder")
    label_map: list[str] = define_option([], "NEW=OLD pairs: the label NEW starts from OLD of --init_from")
    infer_label_map: bool = define_option(True, "map other new labels by the predictions of --init_from")
    unlabeled_data: list[str] = define_option([], "text for self-training: the model labels it, and is trained again")
    max_unlabeled_documents: int = define_option(5000, "self-train on a random sample of at most this many documents")
    self_training_rounds: int = define_option(1, "how many times the unlabelled text is labelled and trained on")
    self_training_steps: int = define_option(600, "the training steps of each self-training round")
    pseudo_label_fraction: float = define_option(0.8, "the most confident fraction of model-labelled text to train on")
    head_learning_rate: float = define_option(1e-3, "the learning rate of all layers except the encoder")
    freeze_embeddings: bool = define_option(True, "do not train the token embeddings of the encoder")
    lora_rank: int = define_option(0, "train a LoRA adapter of this rank instead of the encoder weights; 0 disables it")
    min_steps: int = define_option(0, "increase the epoch count until a small corpus gets this many steps")
    window_tokens: int = define_option(64, "pack sentences into windows of up to this many tokens")
    max_tokens: int = define_option(256, "a longer sentence is read in sliding windows")
    state_size: int = define_option(256, "the width of the recurrent layer, summed over both directions")
    pair_size: int = define_option(128, "the width of the relation head")
    dropout: float = define_option(0.2, "the dropout probability of the heads")
    objective: Literal["joint", "entities", "relations"] = define_option("joint", "train both tasks, or only one")
    label_embedding: bool = define_option(True, "pass the type of each entity to the heads")
    relation_attention: bool = define_option(True, "MPNetForClinicalRelation: word- and sentence-level attention")
    relation_crf: bool = define_option(True, "MPNetForClinicalRelation: a CRF over the candidates, not a softmax")
    attribute_threshold: float = define_option(0.5, "the minimum probability of an attribute, such as Negated")
    roles: str = define_option("{}", "the labels that form findings, as JSON")
    entity_swap: float = define_option(0.0, "the probability of replacing a training entity with another of its type")
    swap_by_relations: bool = define_option(False, "replace an entity only with one that has the same relation types")
    denial_rate: float = define_option(0.0, "the probability of rewriting a symptom list with one of the patterns")
    denials: list[str] = define_option([], "patterns such as 'no {}' that negate the symptoms at {}")
    non_denials: list[str] = define_option([], "similar patterns that negate nothing")

    eval_strategy: Literal["steps", "epoch", "no"] = define_option("steps", "when to score the dev data")
    eval_steps: float | None = define_option(None, "steps between dev evaluations; by default, at each checkpoint")
    metric_for_best_model: str | None = define_option("relation_f1", "or entity_f1, attribute_f1, finding_f1")
    ddp_find_unused_parameters: bool | None = define_option(True, "a batch without entities leaves some heads unused")

    def __post_init__(self) -> None:
        # The best model can be restored only if every evaluation has a checkpoint.
        self.eval_steps = self.save_steps = self.eval_steps or self.save_steps
        self.load_best_model_at_end = self.eval_strategy != "no" and self.save_strategy != "no"
        if self.load_best_model_at_end:
            self.save_strategy: str = self.eval_strategy
        if self.objective == "entities":
            self.metric_for_best_model = "entity_f1"
        if isinstance(self.roles, Mapping):
            self.roles = json.dumps(self.roles)
        if isinstance(self.label_map, Mapping):
            self.label_map = [json.dumps(self.label_map)]
        super().__post_init__()
        self._check_values()

    def list_data_sources(self) -> list[str]:
        """Return every corpus that the run reads."""
        return [*self.train_data, *self.eval_data, *self.test_data, *self.unlabeled_data]

    def get_roles(self) -> Roles:
        """Return the parsed `roles`."""
        try:
            roles = json.loads(self.roles)
            return Roles(**{role: [labels] if isinstance(labels, str) else labels for role, labels in roles.items()})
        except (ValueError, TypeError, AttributeError) as error:
            names = ", ".join(item.name for item in fields(Roles))
            raise ClinrelError(f"`roles` must map some of {names} to lists of labels") from error

    def get_label_pairs(self) -> list[tuple[str, str]]:
        """Return the (new, old) pairs of `label_map`. A mapping in a recipe arrives as JSON."""
        pairs: list[tuple[str, str]] = []
        for entry in self.label_map:
            try:
                items = json.loads(entry).items() if entry.startswith("{") else [entry.split("=")]
                pairs += [(new.strip(), old.strip()) for new, old in items]
            except (ValueError, AttributeError) as error:
                raise ClinrelError(f"`label_map` expects NEW=OLD, such as Effect=Disease; got {entry}") from error
        return pairs

    def _check_values(self) -> None:
        if not 0 < self.dev_share < 1:
            raise ClinrelError("`dev_share` must be between 0 and 1")
        if not 0 < self.pseudo_label_fraction <= 1:
            raise ClinrelError("`pseudo_label_fraction` must be above 0 and at most 1")
        if self.folds < 0 or self.folds == 1:
            raise ClinrelError("`folds` must be at least 2")
        for name in ("max_unlabeled_documents", "self_training_rounds", "self_training_steps"):
            if getattr(self, name) < 1:
                raise ClinrelError(f"`{name}` must be at least 1")
        if self.state_size % 2 or self.pair_size % 2:
            raise ClinrelError("`state_size` and `pair_size` must be even, because two directions share them")
        if any(pattern.count("{}") != 1 for pattern in (*self.denials, *self.non_denials)):
            raise ClinrelError("each pattern of `denials` and `non_denials` must contain exactly one {}")
        if self.get_label_pairs() and not self.init_from:
            raise ClinrelError("`label_map` maps labels to those of a trained model; add `init_from`")
        if self.unlabeled_data and self.objective == "relations":
            raise ClinrelError('`unlabeled_data` requires a model that finds entities; omit `objective="relations"`')
        self.get_roles()
