"""Timelines from prediction files to an output file."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from clinrel.datasets_scripts.reader import read_documents
from clinrel.datasets_scripts.reading import ReadOptions
from clinrel.linking.terms import is_tongue_or_pulse
from clinrel.modeling.documents import ClinrelError
from clinrel.outputs.validation import check_output
from clinrel.timelines.building import TimelineOptions, build_timelines
from clinrel.timelines.records import Timeline
from clinrel.timelines.writers import select_format, write_timelines
from clinrel.utils.paths import StrPath, StrPaths, list_paths


def create_timelines(
    inputs: StrPaths,
    output: StrPath,
    options: TimelineOptions | None = None,
    *,
    format: str | None = None,
    overwrite: bool = False,
    encoding: str = "utf-8",
) -> Counter[str]:
    """Read predictions and write their timelines, as `clinrel timeline` does.

    Args:
        inputs: One or several files that `clinrel extract` wrote.
        output: The JSONL, CSV or HTML file.
        options: The patient and date columns, the tables, and whether to estimate efficacy.
        format: "jsonl", "csv" or "html". By default it follows the suffix of `output`.
        overwrite: Whether to replace an existing `output`.
        encoding: The text encoding of `inputs`.

    Returns:
        The numbers of `patients` and `visits`, and the number of first-visit symptoms with each outcome.

    Raises:
        ClinrelError: If `output` may not be replaced, an input is invalid, or `build_timelines` raises.

    Example:
        >>> import clinrel
        >>> _ = clinrel.extract_files("my-tcm-model", texts=["初诊：头痛。二诊：头痛。"], output="case.jsonl")
        >>> counts = create_timelines("case.jsonl", "case.html")
        >>> counts["patients"], counts["visits"]
        (1, 2)
    """
    options, paths, format = options or TimelineOptions(), list_paths(inputs), select_format(output, format)
    if Path(output).is_dir():
        raise ClinrelError(f"{output} is a directory; set `output` to a file")
    check_output(Path(output), [*paths, *list_paths(filter(None, [options.terms, options.severities]))], overwrite)
    counts: Counter[str] = Counter()

    def iter_timelines() -> Iterator[Timeline]:
        for timeline in build_timelines(read_documents(paths, ReadOptions(encoding=encoding)), options):
            counts.update(patients=1, visits=len(timeline["visits"]))
            outcomes = (item["outcome"] for item in timeline["symptoms"] if not is_tongue_or_pulse(item["term"]))
            counts.update(filter(None, outcomes))
            yield timeline

    write_timelines(iter_timelines(), output, format, include_text=options.include_text)
    return counts
