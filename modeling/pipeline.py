"""The `clinical-relation-extraction` pipeline."""

from typing import Any

from transformers import AutoModel, Pipeline, PreTrainedModel
from transformers.pipelines import PIPELINE_REGISTRY

from .configuration import TASK
from .documents import ClinrelError

_OPTIONS = ("threshold", "given_entities", "batch_tokens", "text_column", "num_workers")


class ClinicalRelationPipeline(Pipeline):
    """The model's `extract` as a transformers pipeline.

    Args:
        model: A clinrel model.
        *args: Passed to `transformers.Pipeline`.
        **kwargs: The defaults of `threshold`, `given_entities`, `batch_tokens`, `text_column` and `num_workers`, which
            `extract` describes, and the arguments of `transformers.Pipeline`.

    Raises:
        ClinrelError: If an option is unknown.

    Example:
        >>> from transformers import pipeline
        >>> from clinrel import load_model
        >>> extract = pipeline("clinical-relation-extraction", model=load_model("my-model"))
        >>> [entity["text"] for entity in extract("Zinc for cough.")["entities"]]
        ['Zinc', 'cough']
    """

    # The model loads its own tokenizer.
    _load_tokenizer = False
    _load_processor = False
    _load_image_processor = False
    _load_video_processor = False
    _load_feature_extractor = False

    def __init__(self, model: PreTrainedModel, *args: Any, **kwargs: Any) -> None:
        self.default_options = {name: kwargs.pop(name) for name in _OPTIONS if name in kwargs}
        super().__init__(model, *args, **kwargs)

    def __call__(self, inputs: Any, *, batch_size: int | None = None, **options: Any) -> Any:
        """Extract entities, relations and findings.

        Args:
            inputs: Any input of the model's `extract`.
            batch_size: Ignored: windows of all documents are batched by `batch_tokens`.
            **options: Overrides of the options given at construction.

        Returns:
            What the model's `extract` returns for `inputs`.

        Raises:
            ClinrelError: If an input or an option is invalid.
        """
        return self._forward(inputs, **self._sanitize_parameters(**options)[1])

    def push_to_hub(self, repo_id: str, **options: Any) -> str:
        """Call the model's `push_to_hub`, which makes a private repository by default."""
        return self.model.push_to_hub(repo_id, **options)

    def _sanitize_parameters(self, **options: Any) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
        if unknown := sorted(options.keys() - _OPTIONS):
            raise ClinrelError(f"unknown option {unknown[0]}; the options are {', '.join(_OPTIONS)}")
        return {}, options, {}

    # Batches mix windows of several inputs, so the model runs all three steps of the pipeline.
    def preprocess(self, inputs: Any) -> Any:
        return inputs

    def _forward(self, inputs: Any, **options: Any) -> Any:
        options = {name: value for name, value in (self.default_options | options).items() if value is not None}
        return self.model.extract(inputs, tokenizer=self.tokenizer, **options)

    def postprocess(self, outputs: Any) -> Any:
        return outputs


# `pipeline(TASK, model=model_object)` reads no config, so it finds the task only in the registry.
if TASK not in PIPELINE_REGISTRY.get_supported_tasks():
    PIPELINE_REGISTRY.register_pipeline(TASK, ClinicalRelationPipeline, pt_model=AutoModel, type="text")
