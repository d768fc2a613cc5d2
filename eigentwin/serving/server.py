"""A model behind MLflow's scoring protocol. It imports neither MLflow nor Ray."""

import asyncio
import socket
import tempfile
import traceback
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from eigentwin.platform import method
from eigentwin.platform.console import print_status
from eigentwin.platform.credentials import redact_secrets
from eigentwin.platform.errors import InputError
from eigentwin.platform.file_format import FileFormat
from eigentwin.platform.strict_json import encode_json
from eigentwin.serving.authentication import is_authorised
from eigentwin.serving.predictor import Predictor
from eigentwin.serving.protocol import CSV, FILE, JSON, parse_invocation

MAX_MEASUREMENTS = 1000
MAX_DRAWS = 1_000_000
"""Over all measurements of one request."""
MAX_READING = 1e30
"""Loggers mark an overflow with larger values, which would overflow the model too."""
_CODES = {401: "UNAUTHENTICATED", 404: "ENDPOINT_NOT_FOUND", 500: "INTERNAL_ERROR"}


@dataclass(frozen=True)
class ServerSettings:
    """`token` is what clients must send, if any. `file_format` is the default for uploaded files."""

    max_bytes: int
    token: str | None = field(repr=False)
    file_format: FileFormat


def invoke_model(
    predictor: Predictor, file_format: FileFormat, body: bytes, media_type: str, query: list[tuple[str, str]]
) -> bytes:
    """Return the JSON response to a request. `file_format` is the server's default for uploaded files."""
    instrument = predictor.model.study.instrument
    invocation = parse_invocation(body, media_type, query, instrument.layout)
    params = invocation.params
    if media_type == JSON:  # a data frame becomes a plain CSV file, so only its columns need stating
        file_format = FileFormat(columns=file_format.columns)
    read_options = params.model_dump(include={"partial", "given", "at", "zero", "specimen", "time"})
    read_options["file_format"] = file_format.merge(FileFormat.parse(params.file_format))
    with _open_measurement(invocation.measured, params.suffix) as measured:
        readings, identifiers = predictor.model.read(measured, **read_options)
    _check_size(len(readings), params.draws)
    overflows = np.argwhere(np.abs(readings) > MAX_READING)
    if len(overflows):
        row, column = overflows[0]
        raise InputError(
            f"Measurement {row + 1}: {instrument.labels[column]} is past {MAX_READING:g}. "
            "Give null for no reading."
        )
    request = method.Request(**params.model_dump(include={"draws", "seed", "refine", "resimulate", "force"}))
    prediction = predictor.predict(readings, identifiers, request, log=params.log or bool(params.specimen))
    prediction["predictions"] = {"results": prediction.pop("results")}
    return encode_json(prediction)


def _check_size(rows: int, draws: int) -> None:
    if not 1 <= rows <= MAX_MEASUREMENTS or rows * draws > MAX_DRAWS:
        raise InputError(
            f"The request has {rows:,} measurements of {draws:,} draws each. Send 1 to {MAX_MEASUREMENTS:,} "
            f"measurements, with at most {MAX_DRAWS:,} draws in all."
        )


@contextmanager
def _open_measurement(measured: Any, suffix: str) -> Iterator[Any]:
    """A file's content goes through the very reader of `predict`, whose messages then name the request."""
    if not isinstance(measured, bytes):
        yield measured
        return
    with tempfile.NamedTemporaryFile(suffix=suffix) as file:  # removing a directory would wait for the disk
        file.write(measured)
        file.flush()
        try:
            yield (path := Path(file.name))
        except InputError as error:
            message = str(error).replace(str(path), "The request").replace(path.name, f"request{suffix}")
            raise InputError(message.replace("--partial", "partial=true")) from None


def create_application(predictor: Predictor, settings: ServerSettings) -> Starlette:
    """One thread answers in turn, as no method is safe in two. Health checks never wait for it."""
    executor = ThreadPoolExecutor(1)
    mlflow_version = version("mlflow")
    max_bytes = settings.max_bytes

    async def handle_invocation(request: Request) -> Response:
        if not is_authorised(request.headers.get("authorization", ""), settings.token):
            message = "The token is missing or wrong. Send the header `Authorization: Bearer TOKEN`."
            raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})
        media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
        body, size = await _read_body(request, max_bytes)
        if size > max_bytes:
            raise HTTPException(413, f"The request is past the limit of {max_bytes:,} bytes. Split it.")
        if media_type not in (JSON, CSV, FILE):
            raise HTTPException(415, f"Content-Type is {media_type!r:.60}. Give {JSON}, {CSV} or {FILE}.")
        arguments = predictor, settings.file_format, body, media_type, request.query_params.multi_items()
        try:
            response = await asyncio.get_running_loop().run_in_executor(executor, invoke_model, *arguments)
        except InputError as error:
            raise HTTPException(400, str(error)) from None
        except Exception as error:
            print_status(traceback.format_exc().rstrip())
            raise HTTPException(500, f"The model failed: {type(error).__name__}: {error}") from None
        return Response(response, media_type=JSON)

    async def handle_health(request: Request) -> Response:
        return Response("\n", media_type=JSON)

    async def handle_version(request: Request) -> Response:
        return Response(mlflow_version, media_type=JSON)

    routes = [Route("/invocations", handle_invocation, methods=["POST"]), Route("/version", handle_version)]
    routes += [Route(path, handle_health) for path in ("/ping", "/health")]
    return Starlette(routes=routes, exception_handlers={HTTPException: _handle_error})


async def _read_body(request: Request, max_bytes: int) -> tuple[bytes, int]:
    """Return the body and its size. Past the limit, nothing more is read."""
    chunks = []
    size = 0
    if (declared := int(request.headers.get("content-length", 0))) > max_bytes:
        return b"", declared
    try:
        async for chunk in request.stream():
            if (size := size + len(chunk)) > max_bytes:
                return b"", size
            chunks.append(chunk)
    except ClientDisconnect:
        raise HTTPException(400, "The request ended early.") from None
    return b"".join(chunks), size


async def _handle_error(request: Request, error: Any) -> Response:
    status = error.status_code
    message = redact_secrets(error.detail)
    if status in (404, 405):
        message = f"{message}. Use POST /invocations, or GET /ping, /health or /version."
    return JSONResponse(
        {"error_code": _CODES.get(status, "BAD_REQUEST"), "message": message}, status, error.headers
    )


@contextmanager
def open_listener(host: str, port: int) -> Iterator[tuple[socket.socket, str]]:
    """Yield a socket on which requests queue from now on, and its URL."""
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except (OSError, TypeError) as error:
        raise InputError(
            f"--host {host} --port {port}: cannot listen there ({error}). Give another, or port 0 for any."
        ) from None
    with listener:
        # asyncio sets this only on sockets of its own making. Without it, every answer waits 40 ms.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        yield listener, f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"


def run_server(predictor: Predictor, listener: socket.socket, settings: ServerSettings) -> None:
    """Serve until SIGINT or SIGTERM. Requests under way are completed first."""
    application = create_application(predictor, settings)
    config = uvicorn.Config(application, log_level="warning", access_log=False, lifespan="off", ws="none")
    uvicorn.Server(config).run([listener])
