"""The FastAPI application: `/extract`, `/health`, `/openapi.json` and the page at `/`."""

import asyncio
import logging
import traceback
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse
from starlette.requests import ClientDisconnect

from clinrel import __version__
from clinrel.datasets_scripts.formats.documents_jsonl import serialize_document
from clinrel.modeling.documents import ClinrelError, Document
from clinrel.outputs.colors import get_type_hue
from clinrel.outputs.pages import write_page
from clinrel.outputs.passages import split_document
from clinrel.server.access import HostCheckMiddleware, authorize_request
from clinrel.server.batching import QueueFullError, RequestBatcher
from clinrel.server.options import ServerOptions
from clinrel.server.payloads import MAX_REQUEST_DOCUMENTS, REQUEST_SCHEMA, parse_request
from clinrel.utils.messages import format_message

if TYPE_CHECKING:
    from clinrel.inference.worker import Worker

logger = logging.getLogger(__name__)

# Without it, a stalled upload would keep the server from shutting down.
BODY_TIMEOUT_SECONDS = 30
_NO_STORE = {"Cache-Control": "no-store"}
_PAGE_POLICY = (
    "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; img-src data:; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)


def create_app(worker: Worker, options: ServerOptions) -> FastAPI:
    """Return the ASGI application that serves `worker`."""
    worker.extractor.logs_document_ids = False  # a client's id can identify a patient
    batcher = RequestBatcher(worker.extract_documents, options.max_queue_size)
    app = FastAPI(
        title="clinrel",
        version=__version__,
        lifespan=lambda _: batcher.run_in_background(),
        docs_url=None,  # both documentation pages load scripts from a CDN
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.add_middleware(HostCheckMiddleware, options=options)
    page = _render_page(options)

    async def extract_request(request: Request) -> tuple[list[Document], bool]:
        authorize_request(request, options.api_key)
        body = await _read_body(request, options.max_request_bytes)
        documents, is_list = parse_request(body, worker.options.given_entities)
        try:
            return await batcher.submit_request(documents, request.is_disconnected), is_list
        except QueueFullError:
            message = f"the queue is at its limit of {options.max_queue_size:,} requests; retry later"
            raise HTTPException(503, message, {"Retry-After": "1"}) from None
        except ClinrelError as error:
            raise HTTPException(422, format_message(str(error))) from None
        except ConnectionAbortedError:
            raise HTTPException(400, "the client disconnected") from None
        except Exception as error:  # noqa: BLE001 (uvicorn would log its message, which can quote the text)
            frames = "".join(traceback.format_tb(error.__traceback__))
            logger.error("Extraction failed with %s:\n%s", type(error).__name__, frames)
            raise HTTPException(500, f"extraction failed with {type(error).__name__}") from None

    @app.post("/extract", operation_id="extract", **_describe_extract_operation(options))
    async def extract_inputs(request: Request) -> Response:
        """Return a document for one input, or a list of documents for a list."""
        documents, is_list = await extract_request(request)
        content = ", ".join(map(serialize_document, documents))
        return Response(f"[{content}]" if is_list else content, media_type="application/json", headers=_NO_STORE)

    @app.get("/health", operation_id="health")
    async def get_health() -> dict[str, str | int]:
        """Return the status, and the number of requests that are waiting for the model."""
        return {"status": "ok", "queue_size": batcher.queue_size}

    @app.get("/", include_in_schema=False)
    async def get_page() -> Response:
        return HTMLResponse(page, headers={"Content-Security-Policy": _PAGE_POLICY})

    @app.post("/passages", include_in_schema=False)
    async def extract_passages(request: Request) -> Response:
        """Return the result in the form that the page renders."""
        documents, _ = await extract_request(request)
        passages = [passage for document in documents for passage in split_document(document)]
        entity_types = sorted({entity["type"] for document in documents for entity in document["entities"]})
        hues = [[name, get_type_hue(name)] for name in entity_types]
        counts = {kind: sum(len(passage.get(kind, ())) for passage in passages) for kind in ("relations", "findings")}
        counts = {"entities": sum(len(document["entities"]) for document in documents)} | counts
        return JSONResponse({"passages": passages, "hues": hues, "counts": counts}, headers=_NO_STORE)

    return app


async def _read_body(request: Request, max_bytes: int) -> bytes:
    """Read the body here, because FastAPI's `max_body_size` does not state the limit in its response."""
    body, declared_length = bytearray(), int(request.headers.get("content-length", 0))
    try:
        async with asyncio.timeout(BODY_TIMEOUT_SECONDS):
            chunks = request.stream()
            while max(declared_length, len(body)) <= max_bytes:
                if (chunk := await anext(chunks, None)) is None:
                    return bytes(body)
                body += chunk
    except TimeoutError, ClientDisconnect:
        raise HTTPException(408, f"the body did not arrive within {BODY_TIMEOUT_SECONDS} seconds") from None
    message = f"the body exceeds the limit of {max_bytes:,} bytes; split it, or increase `max_request_bytes`"
    raise HTTPException(413, format_message(message))


def _render_page(options: ServerOptions) -> bytes:
    with TemporaryDirectory() as directory:
        path = Path(directory, "index.html")
        write_page(path, "clinrel.server", "index", requires_api_key=bool(options.api_key))
        return path.read_bytes()


def _describe_extract_operation(options: ServerOptions) -> dict[str, Any]:
    errors = {
        400: "The body is not valid JSON, or the Host header is not allowed.",
        401: "The server has an API key, and the header `Authorization: Bearer KEY` is missing or incorrect.",
        413: f"The body exceeds {options.max_request_bytes:,} bytes or {MAX_REQUEST_DOCUMENTS:,} inputs.",
        422: "An input is invalid.",
        503: f"{options.max_queue_size:,} requests are already waiting.",
    }
    return {
        "response_model": Document | list[Document],
        "responses": {status: {"description": description} for status, description in errors.items()},
        "openapi_extra": {
            "requestBody": {"required": True, "content": {"application/json": {"schema": REQUEST_SCHEMA}}}
        },
    }
