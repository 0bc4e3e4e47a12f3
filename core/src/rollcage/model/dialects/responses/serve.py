"""The gateway's side of the dialect, in two halves."""

from rollcage.model.dialects.chat.serve import KEEPALIVE, error
from rollcage.model.dialects.responses.replies import encode_reply, stream, stream_error
from rollcage.model.dialects.responses.requests import decode_request

__all__ = ["KEEPALIVE", "decode_request", "encode_reply", "error", "stream", "stream_error"]
