"""The initial model of fine-tuning: new heads on an encoder, or a trained model adapted to the corpus's labels."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, fields, replace
from typing import Any

from clinrel.inference.loading import load_encoder, load_model
from clinrel.modeling.documents import ClinrelError, Document
from clinrel.modeling.models import MODEL_CLASSES, ClinrelModel
from clinrel.modeling.schema import Schema
from clinrel.training.arguments import FineTuningArguments
from clinrel.training.label_transfer import infer_label_map, match_labels, transfer_weights

logger = logging.getLogger(__name__)

# The settings that the weights of a trained model depend on.
_ARCHITECTURE_SETTINGS = {"state_size", "pair_size", "label_embedding", "relation_attention", "relation_crf"}


def create_model(args: FineTuningArguments, documents: Sequence[Document]) -> ClinrelModel:
    """Return the initial model for the labels of the training `documents`."""
    schema = Schema.from_corpus(documents)
    model_class = next(candidate for candidate in MODEL_CLASSES if candidate.__name__ == args.model)
    setting_names = {item.name for item in fields(model_class.config_class)} & args.get_declared_fields()
    settings: dict[str, Any] = {name: getattr(args, name) for name in setting_names}
    if not schema.entity_types or (not schema.relations and args.objective == "relations"):
        missing = "relations" if schema.entity_types else "entities"
        raise ClinrelError(f"{', '.join(args.train_data)}: the training documents have no {missing}; label some first")
    if not schema.relations:
        logger.info("The training documents have no relations, so the model learns entities only")
        settings["objective"] = "entities"
    if args.init_from is None:
        if args.encoder is None:
            raise ClinrelError("the recipe names no encoder; set `encoder` or `init_from`")
        settings["roles"] = _resolve_roles(args, schema)
        return model_class.from_encoder(*load_encoder(args.encoder, args.encoder_layers), schema, **settings)

    trained = load_model(args.init_from, device="cpu")
    if not isinstance(trained, model_class):
        architecture = type(trained).__name__
        raise ClinrelError(f'{args.init_from} is a {architecture}; add `model="{architecture}"`')
    settings |= {name: getattr(trained.config, name) for name in setting_names & _ARCHITECTURE_SETTINGS}
    schema = _merge_schemas(schema, trained.schema)
    settings["roles"] = _resolve_roles(args, schema)
    label_map = match_labels(schema, trained.schema, args.get_label_pairs())
    if args.infer_label_map:
        label_map = infer_label_map(label_map, schema, trained, documents)
    model = model_class.from_encoder(trained.encoder, trained.tokenizer, schema, **settings)
    transfer_weights(trained, model, label_map)
    return model


def _merge_schemas(schema: Schema, trained: Schema) -> Schema:
    """Keep all labels of `trained` if `schema` has no others, because a few documents rarely contain every label.

    Attributes always follow `schema`: a corpus that marks no negation would teach that negated symptoms are present.
    """
    if set(schema.entity_types) - set(trained.entity_types) or schema.relations.keys() - trained.relations.keys():
        return schema
    return replace(
        schema,
        entity_types=trained.entity_types,
        relations={
            name: pairs + [pair for pair in schema.relations.get(name, []) if pair not in pairs]
            for name, pairs in trained.relations.items()
        },
        tag_layers=max(schema.tag_layers, trained.tag_layers),
        discontinuous=schema.discontinuous or trained.discontinuous,
        sentence_reach=max(schema.sentence_reach, trained.sentence_reach),
    )


def _resolve_roles(args: FineTuningArguments, schema: Schema) -> dict[str, list[str]]:
    """Return the roles for the config, and warn about each role that matches no label of `schema`."""
    roles = asdict(args.get_roles())
    unmatched = args.get_roles().find_unmatched_roles(schema)
    consequences = {"symptom": "the model will output no findings", "absent": 'findings will have the status "unknown"'}
    for role in unmatched:
        consequence = consequences.get(role, "findings will not include it")
        logger.warning("The role %s (%s) matches no label: %s", role, ", ".join(roles[role]), consequence)
    return {} if "symptom" in unmatched else {role: labels for role, labels in roles.items() if labels}
