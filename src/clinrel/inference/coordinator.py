"""The main loop of an extraction: read chunks, skip those in the journal, distribute the rest, and write results."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from itertools import chain, islice

from tqdm import tqdm
from tqdm.contrib.logging import logging_redirect_tqdm

from clinrel.inference.destinations import FileOutput, StreamOutput
from clinrel.inference.inputs import ExtractionStatistics, InputSummary, summarize_documents
from clinrel.inference.job import Engine, ExtractionJob, get_launcher_ranks
from clinrel.inference.journal import ChunkResult, Journal, format_settings
from clinrel.modeling.documents import ClinrelError, Document
from clinrel.modeling.extraction import chunk_documents

logger = logging.getLogger(__name__)

# Reading this far ahead shows whether the input is too small to occupy every Ray worker.
RAY_LOOKAHEAD_CHUNKS = 32


def run_coordinator(
    job: ExtractionJob,
    documents: Iterator[Document],
    summary: InputSummary | None,
    statistics: ExtractionStatistics,
    output: FileOutput | StreamOutput,
) -> None:
    """Run the first or only process, which holds the journal of a `FileOutput`."""
    chunks = chunk_documents(documents)
    lookahead = RAY_LOOKAHEAD_CHUNKS if job.engine == "ray" else 1
    if not (first_chunks := list(islice(chunks, lookahead))):
        raise statistics.create_error()
    chunks = chain(first_chunks, chunks)
    with _start_engine(job, first_chunks[0], len(first_chunks) if len(first_chunks) < lookahead else None) as engine:
        fingerprint, schema, has_findings = engine.description
        if job.output.rows == "findings" and not has_findings:
            raise ClinrelError(f"{job.model} makes no findings, since its labels have no symptom role; omit `rows`")
        results = engine.map_chunks(chunks)  # lazy, so it sees no chunk that is skipped below
        total = summary.document_count if summary else None

        if isinstance(output, StreamOutput):
            results = _track_progress(results, statistics, total)
            output.write(document for result in results for document in result["documents"])
            if output.format == "csv" and not job.output.rows and has_findings:
                logger.info('These are the relations. For the findings, set `rows="findings"`, or `output` for both')
            return

        if has_findings:
            output.add_findings_table()
        journal, reading = output.journal, job.input.options
        settings = fingerprint | format_settings(
            encoding=reading.encoding,
            text_column=reading.text_columns or None,
            id_column=reading.id_column,
            keep_column=reading.keep_columns or None,
            rows=job.output.rows,
            format=output.format,
        )
        settings["the input"] = summary and summary.digest
        journal.start(settings, may_discard=job.output.overwrite and not job.output.resume)
        output.check_paths()
        finished_count = _skip_finished_chunks(chunks, journal, statistics)
        try:
            for result in _track_progress(results, statistics, total, finished_count):
                journal.append(result)
        except KeyboardInterrupt, SystemExit:
            logger.info("Stopped; run the same command again to resume, or delete %s", journal.directory)
            raise
        except ClinrelError:
            if not statistics.counts["extracted"]:
                journal.clear()
            raise
        output.publish(schema, _iter_ordered_rejects(statistics) if statistics.first_reject else None)


def _start_engine(
    job: ExtractionJob, sample: list[Document], chunk_count: int | None
) -> AbstractContextManager[Engine]:
    if job.engine == "ray":
        from clinrel.inference.ray_engine import start_ray_engine

        return start_ray_engine(job, sample, chunk_count)
    if get_launcher_ranks()[1] > 1:
        from clinrel.inference.process_group import start_distributed_engine

        return start_distributed_engine(job, sample)
    from clinrel.inference.worker import Worker

    worker = Worker(job.model, job.model_options, job.postprocessing, sample)
    description = worker.describe_model(with_fingerprint=job.output.path is not None)
    return nullcontext(Engine(description, worker.extract_chunks))


def _skip_finished_chunks(chunks: Iterator[list[Document]], journal: Journal, statistics: ExtractionStatistics) -> int:
    """Consume from `chunks` those that `journal` holds, and return their document count."""
    finished_count = 0
    for result in journal.iter_chunks():
        # A pipe cannot be hashed in advance, so a change in it is detected here.
        document_count, digest = summarize_documents(chain.from_iterable(islice(chunks, 1)))
        if digest != result["input"]:
            raise journal.create_mismatch_error("the input")
        statistics.add_chunk(result)
        finished_count += document_count
    if finished_count:
        logger.info("%d documents were extracted already", finished_count)
    return finished_count


def _iter_ordered_rejects(statistics: ExtractionStatistics) -> Iterator[tuple[str, str]]:
    """Yield the reader's rejects, then the model's. Their order of arrival depends on how far an engine reads ahead."""
    for is_from_model in (False, True):
        yield from (
            reject for reject in statistics.iter_rejects() if reject[0].startswith("document ") == is_from_model
        )


def _track_progress(
    results: Iterable[ChunkResult], statistics: ExtractionStatistics, total: int | None, initial: int = 0
) -> Iterator[ChunkResult]:
    """Yield `results`, and raise at the end if no document was extracted."""
    bar = tqdm(total=total, initial=initial, unit=" documents", smoothing=0, leave=False, disable=None)
    with bar, logging_redirect_tqdm():
        for result in results:
            statistics.add_chunk(result)
            yield result
            bar.update(len(result["documents"]) + len(result["rejects"]))
    if not statistics.counts["extracted"]:
        raise statistics.create_error()
