"""Refusals in Deepgram's shapes: an HTTP error, at a handshake too, or an `Error` message and a close code."""

import uuid
from http import HTTPStatus

import msgspec
from starlette.responses import JSONResponse, Response

from streamseg import UnknownFormatError

from ...admission.refusal import Refusal
from ...streams.connection import SERVER_FAULT, Connection

_CODES = {"audio": "DATA-0000", "idle": "NET-0001"}
_RAW_AUDIO = "For headerless audio, give encoding and sample_rate."


def error_response(refusal: Refusal) -> Response:
    status, request_id = 400 if refusal.cause == "audio" else refusal.status, str(uuid.uuid4())
    code = "INVALID_AUTH" if refusal.cause == "token" else HTTPStatus(status).phrase
    # A WebSocket client is often shown only the headers of a failed handshake.
    headers = {"dg-error": str(refusal).encode("unicode_escape").decode(), "dg-request-id": request_id}
    return JSONResponse({"err_code": code, "err_msg": str(refusal), "request_id": request_id}, status, headers)


def error_message(variant: str, description: str, **more: str) -> str:
    return msgspec.json.encode({"type": "Error", "variant": variant, "description": description, **more}).decode()


async def refuse_socket(connection: Connection, refusal: Refusal) -> None:
    response = error_response(refusal)
    response.headers.update(refusal.headers)
    if await connection.deny(response):
        return
    code = _CODES.get(refusal.cause, refusal.cause)
    description = f"{refusal} {_RAW_AUDIO}" if isinstance(refusal.error, UnknownFormatError) else str(refusal)
    await connection.close(
        SERVER_FAULT if refusal.cause == "idle" else refusal.code,
        f"{code}: {refusal}",
        last_message=error_message("StreamError", description, code=code),
    )
