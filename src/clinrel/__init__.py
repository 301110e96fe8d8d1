"""Entities, relations and findings from clinical text. Exports load on first use, so this module imports no torch."""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.2.0"

if TYPE_CHECKING:
    from clinrel.active_learning.selection import select_documents as select_documents
    from clinrel.datasets_scripts.corpora.loading import load_corpus as load_corpus
    from clinrel.datasets_scripts.corpora.statistics import check_corpus as check_corpus
    from clinrel.datasets_scripts.reader import read_documents as read_documents
    from clinrel.datasets_scripts.reading import ReadOptions as ReadOptions
    from clinrel.datasets_scripts.writer import write_documents as write_documents
    from clinrel.evaluation.comparison import Comparison as Comparison
    from clinrel.evaluation.comparison import compare_models as compare_models
    from clinrel.evaluation.gold import GoldOptions as GoldOptions
    from clinrel.evaluation.links import score_links as score_links
    from clinrel.evaluation.model_evaluation import evaluate_model as evaluate_model
    from clinrel.evaluation.results import EvaluationResult as EvaluationResult
    from clinrel.evaluation.saved_predictions import evaluate_predictions as evaluate_predictions
    from clinrel.graph.building import build_graph as build_graph
    from clinrel.graph.files import GraphOptions as GraphOptions
    from clinrel.graph.files import create_graph as create_graph
    from clinrel.graph.trials import TrialFilter as TrialFilter
    from clinrel.hub.uploads import push_to_hub as push_to_hub
    from clinrel.inference.batch_extractor import BatchExtractor as BatchExtractor
    from clinrel.inference.catalog import list_models as list_models
    from clinrel.inference.export import export_model as export_model
    from clinrel.inference.files import extract_files as extract_files
    from clinrel.inference.loading import load_encoder as load_encoder
    from clinrel.inference.loading import load_model as load_model
    from clinrel.inference.options import ModelOptions as ModelOptions
    from clinrel.linking.files import link_files as link_files
    from clinrel.linking.linker import EntityLinker as EntityLinker
    from clinrel.linking.terms import TermTable as TermTable
    from clinrel.linking.terms import add_terms as add_terms
    from clinrel.modeling.batches import WindowCollator as WindowCollator
    from clinrel.modeling.configuration import BertMultiHeadJointREConfig as BertMultiHeadJointREConfig
    from clinrel.modeling.configuration import MPNetClinicalRelationConfig as MPNetClinicalRelationConfig
    from clinrel.modeling.documents import ClinrelError as ClinrelError
    from clinrel.modeling.models import BertForMultiHeadJointRE as BertForMultiHeadJointRE
    from clinrel.modeling.models import MPNetForClinicalRelation as MPNetForClinicalRelation
    from clinrel.modeling.pipeline import ClinicalRelationPipeline as ClinicalRelationPipeline
    from clinrel.modeling.provenance import is_prediction as is_prediction
    from clinrel.modeling.provenance import mark_reviewed as mark_reviewed
    from clinrel.modeling.schema import Schema as Schema
    from clinrel.outputs.conversion import convert_documents as convert_documents
    from clinrel.outputs.dataframes import to_dataframe as to_dataframe
    from clinrel.scoring import score_documents as score_documents
    from clinrel.timelines.building import TimelineOptions as TimelineOptions
    from clinrel.timelines.building import build_timelines as build_timelines
    from clinrel.timelines.files import create_timelines as create_timelines
    from clinrel.timelines.writers import write_timelines as write_timelines
    from clinrel.training.arguments import FineTuningArguments as FineTuningArguments
    from clinrel.training.finetuning import train_model as train_model
    from clinrel.training.pretraining import pretrain_encoder as pretrain_encoder
    from clinrel.training.pretraining_arguments import PretrainingArguments as PretrainingArguments

_IMPORT_STRUCTURE = {
    "add_terms": "linking.terms",
    "TermTable": "linking.terms",
    "EntityLinker": "linking.linker",
    "link_files": "linking.files",
    "score_links": "evaluation.links",
    "build_graph": "graph.building",
    "create_graph": "graph.files",
    "GraphOptions": "graph.files",
    "TrialFilter": "graph.trials",
    "TimelineOptions": "timelines.building",
    "build_timelines": "timelines.building",
    "create_timelines": "timelines.files",
    "select_documents": "active_learning.selection",
    "write_timelines": "timelines.writers",
    "BatchExtractor": "inference.batch_extractor",
    "BertForMultiHeadJointRE": "modeling.models",
    "BertMultiHeadJointREConfig": "modeling.configuration",
    "ClinicalRelationPipeline": "modeling.pipeline",
    "ClinrelError": "modeling.documents",
    "Comparison": "evaluation.comparison",
    "EvaluationResult": "evaluation.results",
    "FineTuningArguments": "training.arguments",
    "GoldOptions": "evaluation.gold",
    "MPNetClinicalRelationConfig": "modeling.configuration",
    "MPNetForClinicalRelation": "modeling.models",
    "PretrainingArguments": "training.pretraining_arguments",
    "ReadOptions": "datasets_scripts.reading",
    "Schema": "modeling.schema",
    "WindowCollator": "modeling.batches",
    "ModelOptions": "inference.options",
    "check_corpus": "datasets_scripts.corpora.statistics",
    "compare_models": "evaluation.comparison",
    "convert_documents": "outputs.conversion",
    "evaluate_model": "evaluation.model_evaluation",
    "evaluate_predictions": "evaluation.saved_predictions",
    "export_model": "inference.export",
    "extract_files": "inference.files",
    "list_models": "inference.catalog",
    "is_prediction": "modeling.provenance",
    "load_corpus": "datasets_scripts.corpora.loading",
    "load_encoder": "inference.loading",
    "load_model": "inference.loading",
    "mark_reviewed": "modeling.provenance",
    "push_to_hub": "hub.uploads",
    "pretrain_encoder": "training.pretraining",
    "read_documents": "datasets_scripts.reader",
    "score_documents": "scoring",
    "to_dataframe": "outputs.dataframes",
    "train_model": "training.finetuning",
    "write_documents": "datasets_scripts.writer",
}

if not TYPE_CHECKING:  # a type checker would accept any attribute of a module with `__getattr__`
    __all__ = list(_IMPORT_STRUCTURE)

    def __getattr__(name: str) -> object:
        if name not in _IMPORT_STRUCTURE:
            raise AttributeError(f"module 'clinrel' has no attribute {name!r}")
        return getattr(import_module(f"clinrel.{_IMPORT_STRUCTURE[name]}"), name)
