"""Webhooks, and what they are sent."""

from datetime import datetime
from typing import Literal

from kernelgold_goldens.model import Model
from kernelgold_goldens.wire.common import Line, Link
from kernelgold_goldens.wire.runs import Result, RunSummary

SIGNATURE_HEADER = "Kernelgold-Signature"
"""`sha256=`, then the hex HMAC-SHA256 of the body under the webhook's secret."""
DELIVERY_HEADER = "Kernelgold-Delivery"
"""The same in every attempt at one delivery."""


class WebhookRequest(Model, extra="forbid"):
    """`POST /api/v1/webhooks`."""

    url: Link
    target: Line = "*"
    """A target or a glob."""


class Webhook(WebhookRequest, extra="ignore"):
    """An item of `GET /api/v1/webhooks`. `DELETE /api/v1/webhooks/{id}` removes one."""

    id: int
    created_at: datetime


class NewWebhook(Webhook):
    secret: str
    """Shown only here."""


class Delivery(Model):
    """An item of `GET /api/v1/webhooks/{id}/deliveries`."""

    id: int
    run: int
    state: Literal["pending", "delivered", "failed"]
    attempts: int
    error: str | None
    created_at: datetime


class NewFailures(Model):
    """The body that a webhook is sent."""

    event: Literal["new_failures"] = "new_failures"
    text: str
    """One line for a chat channel."""
    run: RunSummary
    count: int
    results: list[Result]
    """The first 100."""
