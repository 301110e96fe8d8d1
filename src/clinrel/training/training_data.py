"""The train, dev and test documents of a run. No scored document is an unchanged prediction, or was trained on."""

import heapq
import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path

from clinrel.datasets_scripts.corpora.loading import check_types, filter_entity_types, handle_validation_issues
from clinrel.datasets_scripts.corpora.specifiers import CorpusSpecifier
from clinrel.datasets_scripts.corpora.splits import compute_seeded_rank, split_dev
from clinrel.datasets_scripts.reader import is_exchange_format, read_documents
from clinrel.datasets_scripts.reading import ReadOptions, ReadReport
from clinrel.evaluation.gold import partition_by_provenance, select_gold
from clinrel.evaluation.leakage import hash_text, read_training_hashes
from clinrel.inference.loading import resolve_model
from clinrel.modeling.documents import ClinrelError, Document
from clinrel.training.arguments import FineTuningArguments
from clinrel.training.splitting import find_overlap, get_group, remove_overlap, split_dev_by_group

logger = logging.getLogger(__name__)

_MAX_DEV_FRACTION = 0.5


@dataclass
class Splits:
    train: list[Document]
    dev: list[Document]
    test: list[Document]
    unlabeled: list[Document]
    # By split, the starter or public corpus that it is; None for the user's own data.
    corpus_ids: dict[str, str | None]
    # The splits that consist of predictions, whose scores are agreement with a model.
    agreement_splits: set[str]
    # The splits that were also trained on, because there is no other training data.
    trained_splits: set[str] = field(default_factory=set)
    inherited_hashes: set[str] = field(default_factory=set)

    def get_labeled_splits(self) -> dict[str, list[Document]]:
        return {"train": self.train, "dev": self.dev, "test": self.test}


@dataclass
class TrainingData:
    """The documents of a run, before `make_splits` samples the dev split."""

    # Training documents that may instead be scored, in a dev split or a fold.
    candidates: list[Document]
    train_only: list[Document]
    dev: list[Document]
    test: list[Document]
    unlabeled: list[Document]
    corpus_ids: dict[str, str | None]
    # Those of "candidates", "dev" and "test" that consist of predictions.
    predicted_parts: set[str]
    # The training documents of `init_from`, and how many of them would otherwise be candidates.
    inherited_hashes: set[str]
    inherited_count: int


class _CorpusLoader:
    """Collects the errors of all sources, so that one exception reports them."""

    def __init__(self, args: FineTuningArguments) -> None:
        self.args, self.errors = args, list[str]()

    def parse_sources(self, sources: Sequence[str]) -> list[CorpusSpecifier]:
        return [CorpusSpecifier.parse(source, self.args.corpus) for source in sources]

    def load_split(self, corpus: CorpusSpecifier, split: str) -> list[Document]:
        args = self.args
        load_documents = partial(corpus.load, split, skip_invalid=args.skip_invalid, empty=args.empty_documents)
        # Beside `unlabeled_data`, the encoding and the columns describe that text, not an annotation tool's export.
        is_export = bool(args.unlabeled_data) and is_exchange_format(corpus.source)
        options = ReadOptions() if is_export else args.get_read_options()
        try:
            documents = load_documents(options)
            if corpus.kind == "files" and (keep_columns := _get_keep_columns(documents, args.group_column)):
                documents = load_documents(replace(options, keep_columns=keep_columns))
            if corpus.kind != "starter":
                _check_groups(documents, args.group_column, corpus.source)
        except ClinrelError as error:
            self.errors.append(str(error))
            return []
        return documents


def load_training_data(args: FineTuningArguments) -> TrainingData:
    """Read every corpus of `args`, and determine which documents may be scored."""
    loader = _CorpusLoader(args)
    corpora, test_corpora = loader.parse_sources(args.train_data), loader.parse_sources(args.test_data)
    loaded = {corpus: loader.load_split(corpus, "train") for corpus in dict.fromkeys(corpora)}
    partitions = {corpus: partition_by_provenance(documents) for corpus, documents in loaded.items()}
    # Only the best kind of source is scored: human labels, then predictions, then synthetic text.
    ranks = {corpus: (corpus.kind == "starter", not labeled) for corpus, (labeled, _) in partitions.items()}
    primary = [corpus for corpus in loaded if ranks[corpus] == min(ranks.values())]
    own_dev = list(filter(None, (corpus.find_dev_corpus() for corpus in primary)))
    # Dev splits of only some sources would not represent the others.
    dev_corpora = loader.parse_sources(args.eval_data) or (own_dev if len(own_dev) == len(primary) else [])
    dev, is_dev_predicted = select_gold([loader.load_split(corpus, "dev") for corpus in dev_corpora], "Dev data")
    test, is_test_predicted = select_gold([loader.load_split(corpus, "test") for corpus in test_corpora], "Test data")
    if loader.errors:
        raise ClinrelError("\n".join(loader.errors))

    is_train_predicted = not partitions[primary[0]][0]
    candidates = [document for corpus in primary for document in partitions[corpus][is_train_predicted]]
    train_only = [
        document
        for index, corpus in enumerate(corpora)
        # A source that is named N times is trained on N times.
        for document in (
            loaded[corpus]
            if corpus not in primary or corpus in corpora[:index]
            else partitions[corpus][not is_train_predicted]
        )
    ]
    hashes = _read_inherited_hashes(args.init_from)
    inherited = [document for document in candidates if hashes and hash_text(document["text"]) in hashes]
    if inherited:
        excluded = find_overlap(candidates, inherited, args.group_column)
        inherited = [candidates[index] for index in sorted(excluded)]
        candidates = [document for index, document in enumerate(candidates) if index not in excluded]
    parts = [
        candidates,
        inherited + train_only,
        _exclude_inherited(dev, hashes, "dev", args),
        _exclude_inherited(test, hashes, "test", args),
    ]
    if args.entity_types:
        check_types(args.entity_types, {entity["type"] for item in chain(*parts[:2]) for entity in item["entities"]})
        parts = [filter_entity_types(documents, args.entity_types) for documents in parts]
    origins = {"train": corpora, "dev": dev_corpora or primary, "test": test_corpora}
    ids = {split: {corpus.corpus_id for corpus in sources} for split, sources in origins.items() if sources}
    flags = {"candidates": is_train_predicted, "dev": is_dev_predicted, "test": is_test_predicted}
    return TrainingData(
        candidates=parts[0],
        train_only=parts[1],
        dev=parts[2],
        test=parts[3],
        unlabeled=_sample_unlabeled_documents(args),
        corpus_ids={split: names.pop() if len(names) == 1 else None for split, names in ids.items()},
        predicted_parts={name for name, is_predicted in flags.items() if is_predicted},
        inherited_hashes=hashes,
        inherited_count=len(inherited),
    )


def make_splits(data: TrainingData, args: FineTuningArguments) -> Splits:
    """Sample the dev split if there is none, and exclude from training whatever overlaps dev or test."""
    group_column, agreement_splits = args.group_column, data.predicted_parts & {"dev", "test"}
    scored = {"dev": data.dev, "test": data.test}
    excluded = find_overlap(data.candidates + data.train_only, data.dev + data.test, group_column)
    trained_splits = set()
    if len(excluded) == len(data.candidates) + len(data.train_only):
        # The scored data is the training data. Its scores are reported as such.
        trained_splits = {split for split, part in scored.items() if find_overlap(data.candidates, part, group_column)}
        excluded = set()
    train = [document for index, document in enumerate(data.candidates) if index not in excluded]
    train_only = [item for index, item in enumerate(data.train_only, len(data.candidates)) if index not in excluded]
    dev, excluded_count = data.dev, len(excluded)
    if not dev:
        train, dev = _sample_dev_split(train, data, args)
        excluded_count += len(train_only) - len(train_only := remove_overlap(train_only, dev, group_column))
        agreement_splits |= {"dev"} if "candidates" in data.predicted_parts else set()
    train += train_only
    if not train:
        raise ClinrelError("every training document overlaps the dev data; add documents, or set `eval_data`")
    if excluded_count:
        logger.warning("Excluded %d training documents that overlap the dev or test data", excluded_count)
    for split in sorted(trained_splits):
        logger.warning("The %s data contains all training documents, so its scores say nothing about new text", split)
    if overlap := find_overlap(data.test, dev, group_column):
        logger.warning("%d test documents overlap the dev data, which selects the checkpoint", len(overlap))
    has_relations = [any(document["relations"] for document in part) for part in (train, dev)]
    if has_relations == [True, False] and args.objective != "entities":
        raise ClinrelError("the dev documents have no relation to score; set `eval_data`, or increase `dev_share`")
    unlabeled = remove_overlap(data.unlabeled, [*train, *dev, *data.test], None)
    unlabeled = remove_overlap(unlabeled, dev + data.test, group_column) if group_column else unlabeled
    if data.unlabeled and not unlabeled:
        raise ClinrelError("every document of `unlabeled_data` overlaps the labelled data; pass other text")
    parts = {"train": train, "dev": dev, "test": data.test, "unlabelled": unlabeled}
    logger.info("Documents: %s", ", ".join(f"{len(part)} {split}" for split, part in parts.items() if part))
    return Splits(
        train, dev, data.test, unlabeled, data.corpus_ids, agreement_splits, trained_splits, data.inherited_hashes
    )


def _sample_dev_split(
    candidates: list[Document], data: TrainingData, args: FineTuningArguments
) -> tuple[list[Document], list[Document]]:
    if not candidates:
        cause = f"{args.init_from} was trained on them" if data.inherited_count else "they overlap the test data"
        raise ClinrelError(f"none of the labelled documents can be dev data, because {cause}; set `eval_data`")
    if len(candidates) == 1 and data.train_only:
        return [], candidates
    # `dev_share` refers to all labelled documents, including those that `init_from` was trained on.
    fraction = args.dev_share * (1 + data.inherited_count / len(candidates))
    fraction = min(fraction, max(_MAX_DEV_FRACTION, args.dev_share))
    if args.group_column:
        return split_dev_by_group(candidates, fraction, args.text_seed, args.group_column)
    return split_dev(candidates, fraction, args.text_seed)


def _get_keep_columns(documents: Iterable[Document], group_column: str | None) -> tuple[str, ...]:
    """Return `group_column` as a column to read, unless `documents` already have it in their `meta`."""
    return (group_column,) if group_column and not any(get_group(item, group_column) for item in documents) else ()


def _check_groups(documents: Iterable[Document], group_column: str | None, source: str) -> None:
    """Raise if a document has no group, because it could belong to a group of the dev or test data."""
    if group_column and (missing := [item["id"] for item in documents if get_group(item, group_column) is None]):
        raise ClinrelError(
            f"{source}: {len(missing)} documents have no value for {group_column}, the `group_column`; "
            f"the first is {missing[0]}"
        )


def _read_inherited_hashes(init_from: str | None) -> set[str]:
    hashes = read_training_hashes(resolve_model(init_from)) if init_from else set()
    if init_from and not hashes and Path(init_from).is_dir():
        logger.warning("%s has no record of its training documents; keep them out of the dev and test data", init_from)
    return hashes


def _exclude_inherited(
    documents: list[Document], hashes: set[str], split: str, args: FineTuningArguments
) -> list[Document]:
    unseen = [document for document in documents if not hashes or hash_text(document["text"]) not in hashes]
    if documents and not unseen:
        raise ClinrelError(f"{args.init_from} was trained on every {split} document; pass other {split} data")
    if count := len(documents) - len(unseen):
        logger.warning("Excluded %d %s documents that %s was trained on", count, split, args.init_from)
    return unseen


def _sample_unlabeled_documents(args: FineTuningArguments) -> list[Document]:
    """Return a seeded sample of at most `max_unlabeled_documents`, in memory that does not depend on the input size."""
    if not args.unlabeled_data:
        return []
    report = ReadReport(strict=False)
    options = args.get_read_options(labels=False)
    if args.group_column:
        first = islice(read_documents(args.unlabeled_data, options, ReadReport(strict=False)), 1)
        options = args.get_read_options(labels=False, keep_columns=_get_keep_columns(first, args.group_column))
    documents = (item for item in read_documents(args.unlabeled_data, options, report) if item["text"].strip())
    limit = args.max_unlabeled_documents
    sample = heapq.nsmallest(limit + 1, documents, key=lambda item: compute_seeded_rank(item["text"], args.text_seed))
    handle_validation_issues(report, args.skip_invalid)
    if not sample:
        raise ClinrelError(f"{', '.join(args.unlabeled_data)}: `unlabeled_data` contains no text")
    _check_groups(sample, args.group_column, ", ".join(args.unlabeled_data))
    if len(sample) > limit:
        logger.info("Self-training uses a sample of %d unlabelled documents; see `max_unlabeled_documents`", limit)
    return list({hash_text(document["text"]): document for document in sample[:limit]}.values())
