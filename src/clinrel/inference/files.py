"""Extraction from files to files. Whatever can be validated without a model is validated before torch is imported."""

import sys
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryFile
from typing import Literal

from clinrel.datasets_scripts.reading import ReadOptions
from clinrel.inference.destinations import FileOutput, OutputOptions, select_output
from clinrel.inference.inputs import ExtractionInput, ExtractionStatistics
from clinrel.inference.job import ExtractionJob, get_launcher_ranks
from clinrel.inference.options import ModelOptions, check_model_name
from clinrel.inference.postprocessing import PostprocessingOptions
from clinrel.modeling.documents import ClinrelError
from clinrel.utils.atomic import exit_on_sigterm
from clinrel.utils.paths import StrPath, StrPaths, list_paths


def extract_files(
    model: StrPath,
    inputs: StrPaths = (),
    output: StrPath | None = None,
    *,
    texts: Sequence[str] = (),
    format: str | None = None,
    rows: Literal["relations", "findings"] | None = None,
    include_text: bool = True,
    overwrite: bool = False,
    resume: bool = False,
    engine: Literal["local", "ray"] = "local",
    workers: int | None = None,
    model_options: ModelOptions | None = None,
    read_options: ReadOptions | None = None,
    postprocessing: PostprocessingOptions | None = None,
) -> dict[str, int]:
    """Run a model over files and write its predictions, as `clinrel extract` does. An interrupted call resumes.

    Args:
        model: A checkpoint directory, the name of a bundled model, or a Hub repository id.
        inputs: Files, directories or zip archives, or `"-"` for standard input.
        output: A file, or a directory for Brat. Defaults to standard output.
        texts: Texts to extract instead of `inputs`.
        format: The output format. By default it follows the suffix of `output`.
        rows: Write only this one of the two CSV tables.
        include_text: Whether CSV output has the `evidence` column. Other formats always hold the text.
        overwrite: Replace an earlier result, or an unfinished run with other settings.
        resume: Never discard an unfinished run, even with `overwrite`.
        engine: `"ray"` runs the model on the Ray cluster at `RAY_ADDRESS`, or else on a local Ray instance.
        workers: The number of Ray workers. Defaults to one for each free GPU, or else for each free CPU.
        model_options: The threshold, device, precision and backend.
        read_options: The encoding and the columns of `inputs`.
        postprocessing: What to add to the model's output.

    Returns:
        Counts by name: `extracted` and `rejected` documents, `rejected annotations`, `entities`, `relations` and
        `findings`. The rejects are listed in `OUTPUT.rejects.csv`. On a launcher's other processes, all counts are 0.

    Raises:
        ClinrelError: If the options conflict, the output may not be replaced, or no document could be extracted.

    Example:
        >>> counts = extract_files("my-model", "my-corpus", "extracted.jsonl")
        >>> counts["extracted"], counts["rejected"]
        (6, 0)
    """
    model_options, paths = model_options or ModelOptions(), list_paths(inputs)
    texts = [texts] if isinstance(texts, str) else texts
    check_model_name(model)
    if bool(paths) == bool(texts):
        raise ClinrelError("pass either input paths or `texts`")
    if texts and model_options.given_entities:
        raise ClinrelError("`texts` has no entities; omit `given_entities`, or pass labelled files")
    job = ExtractionJob(
        model,
        ExtractionInput(paths, texts, replace(read_options or ReadOptions(), labels=model_options.given_entities)),
        OutputOptions(
            None if output in (None, "-", Path("-")) else Path(output), format, rows, overwrite, resume, include_text
        ),
        model_options,
        postprocessing or PostprocessingOptions(),
        engine,
        workers,
    )
    if get_launcher_ranks()[0] == 0:
        return _run_job(job).counts

    from clinrel.inference.process_group import run_worker

    run_worker(job)
    return ExtractionStatistics().counts


def _run_job(job: ExtractionJob) -> ExtractionStatistics:
    protected_paths = [*job.input.paths, *map(str, Path(job.model).glob("*.json"))]
    with exit_on_sigterm(), TemporaryFile("w+", encoding="utf-8") as spool:
        statistics = ExtractionStatistics(spool)
        documents = job.input.read_documents(statistics)
        output = select_output(job.output, protected_paths)
        file_output = output if isinstance(output, FileOutput) else None
        if job.output.resume and not file_output:
            raise ClinrelError("only a run that writes to a file or directory can be resumed; set `output`")
        with file_output.journal.acquire() if file_output else nullcontext():
            summary = job.input.summarize() if file_output or sys.stderr.isatty() else None

            from clinrel.inference.coordinator import run_coordinator

            run_coordinator(job, documents, summary, statistics, output)
        statistics.log_summary(file_output.rejects_path if file_output else None)
    return statistics
