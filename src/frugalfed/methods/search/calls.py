"""The messages of a search: a client's costs and limits, as it sends them and as the server reads them."""

import numpy as np

from frugalfed.core.call_log import MOST_LIMITS, trimmed
from frugalfed.core.errors import NoReplies
from frugalfed.core.method import Replies, Server
from frugalfed.core.types import Array, Payload


def calls_reply(values: Array, limits: Array) -> Payload:
    """A message cannot hold NaN, so masks stand for it. Limits travel only if there are any."""
    reply = {"values": np.nan_to_num(values), "failed": np.isnan(values)}
    has_limit = ~np.isnan(limits)
    return reply | {"limits": np.nan_to_num(limits), "has_limit": has_limit} if has_limit.any() else reply


def ask_all(server: Server, kind: str, payload: Payload, count: int) -> Replies:
    """An exchange in which every client replies with `count` calls, or else the round is skipped."""
    replies = server.ask(
        kind, payload, expect={"values": np.zeros(count), "failed": np.zeros(count, bool)}, everyone=True
    )
    if len(replies.clients) < server.clients:
        raise NoReplies
    return replies


def calls_in(replies: Replies) -> tuple[Array, Array]:
    """The costs and the limits, with a row for each call and a column for each client."""
    values = np.where(np.transpose(replies.each("failed")), np.nan, np.transpose(replies.each("values")))
    if not replies.each("limits"):
        return values, np.empty((*values.shape, 0))
    limits = np.full((*values.shape, MOST_LIMITS), np.nan)
    for client, payload in enumerate(replies.payloads):
        if "limits" in payload:
            if not np.shape(payload["limits"]) == np.shape(payload.get("has_limit", 0)) == limits[:, client].shape:
                raise NoReplies
            limits[:, client] = np.where(payload["has_limit"], payload["limits"], np.nan)
    return values, trimmed(limits)
