"""Time and peak memory of writing a results page or timelines from synthetic visits, five per patient.

python benchmarks/outputs.py results|timelines OUTPUT [--visits N]
"""

import argparse
import resource
import time
from collections.abc import Iterator

from clinrel.datasets_scripts.formats.markup import parse_markup
from clinrel.modeling.documents import Document
from clinrel.modeling.findings import Roles, assemble_findings
from clinrel.outputs.results_page import write_results_page
from clinrel.timelines.building import TimelineOptions, build_timelines
from clinrel.timelines.writers import write_timelines

NOTE = "{头|b1}{痛|s2>1}{甚|d>2}，{纳呆|s}，无{发热|s!}，余症同前。{舌|b3}{红|s>3}。处方：川芎10g，白芷10g，甘草6g。"
VISITS_PER_PATIENT = 5


def iter_visits(visit_count: int) -> Iterator[Document]:
    """Yield visits in date order, so that each patient's rows are far apart."""
    note = parse_markup("note", NOTE)
    roles = Roles(symptom=["症状"], body=["部位"], severity=["程度"], absent=["Negated"])
    note["findings"] = assemble_findings(note, roles, marks_negation=True)
    for index in range(visit_count):
        day, patient = divmod(index, max(visit_count // VISITS_PER_PATIENT, 1))
        yield {**note, "id": f"n{index}", "meta": {"patient": f"p{patient}", "date": f"2024-03-{day + 1:02}"}}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kind", choices=("results", "timelines"))
    parser.add_argument("output")
    parser.add_argument("--visits", type=int, default=100_000)
    args = parser.parse_args()
    start = time.perf_counter()
    if args.kind == "results":
        write_results_page(iter_visits(args.visits), args.output)
    else:
        options = TimelineOptions(patient_column="patient", date_column="date", efficacy=True)
        write_timelines(build_timelines(iter_visits(args.visits), options), args.output)
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024  # Linux reports kilobytes
    print(f"{args.visits:,} visits: {time.perf_counter() - start:.1f} s, peak memory {megabytes:.0f} MB")


if __name__ == "__main__":
    main()
