"""Compares two Ray workers of one thread against one, on a local Ray instance.

    python benchmarks/ray_scaling.py MODEL INPUT... [--characters N] [--backend onnx]

Each timed run goes through the engine of `clinrel extract --engine ray`, and serializes the result. Start-up (Ray, and
loading the model) is reported separately. The input is split into eight chunks, so that a short run is balanced.
"""

import argparse
import os
import sys
import time
from itertools import batched

from texts import read_texts

from clinrel.datasets_scripts.formats.documents_jsonl import serialize_document
from clinrel.datasets_scripts.reading import ReadOptions
from clinrel.inference.destinations import OutputOptions
from clinrel.inference.inputs import ExtractionInput
from clinrel.inference.job import ExtractionJob
from clinrel.inference.options import ModelOptions
from clinrel.inference.postprocessing import PostprocessingOptions
from clinrel.inference.ray_engine import start_ray_engine
from clinrel.modeling.documents import Document

CHUNK_COUNT = 8


def time_workers(args: argparse.Namespace, chunks: list[list[Document]], worker_count: int) -> tuple[float, list[str]]:
    """Return the best duration in seconds, and the output."""
    job = ExtractionJob(
        args.model,
        ExtractionInput(args.inputs, (), ReadOptions()),
        OutputOptions(None, None, None, False, False),
        ModelOptions(backend=args.backend, device="cpu"),
        PostprocessingOptions(),
        engine="ray",
        workers=worker_count,
    )
    start, durations = time.perf_counter(), []
    with start_ray_engine(job, []) as engine:
        list(engine.map_chunks([chunks[0][:4]] * worker_count))  # waits until every worker has loaded
        startup_seconds = time.perf_counter() - start
        for _ in range(args.repeats):
            start = time.perf_counter()
            results = engine.map_chunks(chunks)
            lines = [serialize_document(document) for result in results for document in result["documents"]]
            durations.append(time.perf_counter() - start)
    print(f"Workers: {worker_count}; start-up {startup_seconds:.1f} s; runs", *(f"{s:.2f} s" for s in durations))
    return min(durations), lines


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("inputs", nargs="+")
    parser.add_argument("--characters", type=int, default=200_000, help="how much of the input to use")
    parser.add_argument("--backend", choices=("torch", "onnx"), default="torch")
    parser.add_argument("--repeats", type=int, default=2)
    args = parser.parse_args()
    os.environ.update(RAY_ADDRESS="local", OMP_NUM_THREADS="1", MKL_NUM_THREADS="1", TOKENIZERS_PARALLELISM="false")
    documents = read_texts(args.inputs, args.characters)
    chunks = list(map(list, batched(documents, -(-len(documents) // CHUNK_COUNT), strict=False)))
    print(f"{len(documents):,} documents, {sum(len(document['text']) for document in documents):,} characters")
    (one_seconds, one_output), (two_seconds, two_output) = (time_workers(args, chunks, count) for count in (1, 2))
    print(f"Two workers are {one_seconds / two_seconds:.2f}x as fast as one (target: 1.8x)")
    print("The outputs are", "equal" if one_output == two_output else "different")
    return int(one_output != two_output)


if __name__ == "__main__":
    sys.exit(main())
