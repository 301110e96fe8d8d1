"""Packing of unlabelled text into token sequences. The `datasets` tables are on disk, so memory use is constant."""

import heapq
import shutil
import uuid
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain, groupby
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

from datasets import Dataset, Features, List, Value, concatenate_datasets
from datasets.arrow_writer import ArrowWriter

from clinrel.datasets_scripts.corpora.loading import handle_validation_issues
from clinrel.datasets_scripts.corpora.splits import compute_seeded_rank
from clinrel.datasets_scripts.reader import read_documents
from clinrel.datasets_scripts.reading import ReadReport
from clinrel.modeling.documents import ClinrelError
from clinrel.modeling.sentences import split_sentences
from clinrel.training.passages import split_passages, unwrap_lines
from clinrel.training.pretraining_arguments import PretrainingArguments
from clinrel.utils.cache import get_cache_directory
from clinrel.utils.locks import acquire_lock

Row = dict[str, Any]
# `repeats` is how often an epoch reads the passage: 0 for `eval_data`.
_PASSAGES = Features({"repeats": Value("int32"), "document": Value("int64"), "text": Value("string")})
_SEQUENCES = Features({"input_ids": List(Value("int32"))})
_MIN_COPY_LENGTH = 12  # a shorter sentence recurs by chance


class PackedSequences(NamedTuple):
    """Token sequences without special tokens at their ends."""

    train: Dataset  # one epoch, repeats included
    validation: list[Row]
    counts: dict[str, int]


@contextmanager
def create_temporary_directory() -> Iterator[Path]:
    """Yield an owner-only directory for this run, after removing the directories of killed runs."""
    root = get_cache_directory("pretraining")
    for stale_directory in filter(Path.is_dir, list(root.iterdir())):
        with suppress(ClinrelError), acquire_lock(stale_directory.with_suffix(".lock"), stale_directory):
            shutil.rmtree(stale_directory, ignore_errors=True)
    directory = root / uuid.uuid4().hex
    with acquire_lock(directory.with_suffix(".lock"), directory):
        directory.mkdir()
        try:
            yield directory
        finally:
            shutil.rmtree(directory, ignore_errors=True)  # Windows cannot delete a memory-mapped file


class TextCorpus:
    """The text of a run. The inputs are read once, into a table of passages in `directory`."""

    def __init__(self, args: PretrainingArguments, directory: Path) -> None:
        self.args, self.directory = args, directory
        self.counts = Counter(documents=0, characters=0, passages=0)
        self.passages = self._write_table("passages", _PASSAGES, self._read_passages())

    def iter_training_texts(self) -> Iterator[str]:
        """Yield the text of each training document."""
        for _, rows in groupby(self._iter_rows(bool), itemgetter("document")):
            yield "".join(row["text"] for row in rows)

    def pack_sequences(self, tokenizer: Any, length: int) -> PackedSequences:
        validation_passages = self._sample_validation_passages()
        # Passages are excluded by content, which also excludes repeats and copies of a validation passage.
        training = (row for row in self._iter_rows(bool) if _remove_whitespace(row["text"]) not in validation_passages)
        # Follow-up notes copy sentences. A validation sentence that also occurs in the training text is not scored.
        validation_sentences = {
            key for text in validation_passages.values() for key in map(_remove_whitespace, _list_sentences(text))
        }
        copied: set[str] = set()

        def record_copies(rows: Iterable[Row]) -> Iterator[Row]:
            for row in rows:
                copied.update(validation_sentences.intersection(map(_remove_whitespace, _list_sentences(row["text"]))))
                yield row

        tables = []
        for repeats, rows in groupby(record_copies(training), itemgetter("repeats")):
            sequences = _pack_rows(rows, tokenizer, length)
            tables += [self._write_table(f"sequences-{repeats}", _SEQUENCES, sequences)] * repeats
        unseen_rows = (
            {"document": number, "text": sentence}
            for number, text in enumerate(validation_passages.values())
            for sentence in _list_sentences(text)
            if len(key := _remove_whitespace(sentence)) < _MIN_COPY_LENGTH or key not in copied
        )
        validation = list(_pack_rows(unseen_rows, tokenizer, length))
        if not validation or not sum(map(len, tables)):
            raise ClinrelError(
                f"{self.args.train_data[0]}: too little distinct text for a training and a validation split; "
                "add text, or pass other text as `eval_data`"
            )
        train = concatenate_datasets(tables)
        counts = {"sequences": len(train), "held_back_passages": len(validation_passages)}
        return PackedSequences(train, validation, {**self.counts, **counts})

    def _read_passages(self) -> Iterator[Row]:
        sources: defaultdict[int, list[str]] = defaultdict(list)
        source_by_path = {Path(source).resolve(): source for source in self.args.train_data}
        for path, repeats in Counter(Path(source).resolve() for source in self.args.train_data).items():
            sources[repeats].append(source_by_path[path])
        if self.args.eval_data:
            sources[0] = self.args.eval_data
        report, options = ReadReport(strict=False), self.args.get_read_options(labels=False)
        readers = {repeats: read_documents(paths, options, report) for repeats, paths in sorted(sources.items())}
        number, empty = 0, []
        for repeats, documents in readers.items():
            first = number
            for text in filter(str.strip, (unwrap_lines(item["text"].removeprefix("\ufeff")) for item in documents)):
                number += 1
                for passage in filter(str.strip, split_passages(text)):
                    self.counts["passages"] += bool(repeats)
                    yield {"repeats": repeats, "document": number, "text": passage}
                if repeats:
                    self.counts.update(documents=1, characters=len(text))
            if number == first:
                empty.append(sources[repeats][0])
        handle_validation_issues(report, self.args.skip_invalid)
        if empty:
            raise ClinrelError(f"{empty[0]} contains no text; pass text files, directories, JSONL or Brat directories")

    def _sample_validation_passages(self) -> dict[str, str]:
        """Return passages by their text without whitespace. They are sampled across documents, so one is enough."""
        args, sample_size = self.args, self.args.max_held_back
        if not args.eval_data:
            sample_size = min(sample_size, max(1, int(args.held_back_share * self.counts["passages"])))
        texts = (row["text"] for row in self._iter_rows(lambda repeats: bool(repeats) != bool(args.eval_data)))
        sample: dict[str, str] = {}
        max_heap: list[tuple[int, str]] = []
        for text in texts:
            if (key := _remove_whitespace(text)) not in sample:
                sample[key] = text
                heapq.heappush(max_heap, (-compute_seeded_rank(key, args.text_seed), key))
                if len(sample) > sample_size:
                    del sample[heapq.heappop(max_heap)[1]]
        return sample

    def _iter_rows(self, accept_repeats: Callable[[int], bool]) -> Iterator[Row]:
        return (row for row in self.passages if accept_repeats(row["repeats"]))

    def _write_table(self, name: str, features: Features, rows: Iterable[Row]) -> Dataset:
        path = str(self.directory / f"{name}.arrow")
        with ArrowWriter(features=features, path=path, writer_batch_size=1000) as writer:
            for row in rows:
                writer.write(row)
            writer.finalize()
        return Dataset.from_file(path)


def _pack_rows(rows: Iterable[Row], tokenizer: Any, length: int) -> Iterator[Row]:
    """Yield sequences of `length` tokens, except for the last, with a separator token between documents."""
    separator = [] if tokenizer.sep_token_id is None else [tokenizer.sep_token_id]
    pending: list[int] = []
    for _, document in groupby(rows, itemgetter("document")):
        pending += separator if pending else []
        for row in document:
            # "[MASK]" in a note is text.
            pending += tokenizer.encode(row["text"], add_special_tokens=False, split_special_tokens=True, verbose=False)
            while len(pending) >= length:
                yield {"input_ids": pending[:length]}
                del pending[:length]
    if pending:
        yield {"input_ids": pending}


def _list_sentences(text: str) -> list[str]:
    """Return the sentences of `text`, each with its leading whitespace."""
    ends = [end for _, end in split_sentences(text)]
    return [text[start:end] for start, end in zip(chain([0], ends), ends, strict=False)]


def _remove_whitespace(text: str) -> str:
    return "".join(text.split())
