"""Adding and removing webhooks."""

import secrets

import httpx2

from kernelgold_goldens.wire.webhooks import Delivery, NewWebhook, Webhook, WebhookRequest
from kernelgold_service.audit.log import note
from kernelgold_service.errors import InvalidError
from kernelgold_service.service import Service
from kernelgold_service.storage.columns import now
from kernelgold_service.storage.database import find
from kernelgold_service.storage.tables import DeliveryRow, TokenRow, WebhookRow


def webhook_info(row: WebhookRow) -> Webhook:
    return Webhook.model_validate(row, from_attributes=True)


def delivery_info(row: DeliveryRow) -> Delivery:
    return Delivery(
        id=row.id,
        run=row.run_id,
        state="delivered" if row.delivered_at else "pending" if row.due_at else "failed",
        attempts=row.attempts,
        error=row.error,
        created_at=row.created_at,
    )


def add_webhook(service: Service, actor: TokenRow, request: WebhookRequest) -> NewWebhook:
    try:
        url = httpx2.URL(request.url)
        host = url.host
    except (httpx2.InvalidURL, UnicodeError) as error:
        raise InvalidError(f"url: {error}") from error
    if not host:
        raise InvalidError("url: it names no host")
    if url.port is not None and not 0 < url.port < 1 << 16:
        raise InvalidError(f"url: there is no port {url.port}")
    with service.database.write() as session:
        row = WebhookRow(url=request.url, target=request.target, secret=secrets.token_urlsafe(32))
        session.add(row)
        session.flush()
        # Only the host: a chat service's path is a secret, and any reader sees the audit log.
        note(session, actor, "webhook.add", f"webhook {row.id}", host=host, target=row.target)
    return NewWebhook.model_validate(row, from_attributes=True)


def remove_webhook(service: Service, actor: TokenRow, webhook_id: int) -> Webhook:
    with service.database.write() as session:
        row = find(session, WebhookRow, webhook_id, lock=True)
        if not row.removed_at:
            row.removed_at = now()
            note(session, actor, "webhook.remove", f"webhook {row.id}")
    return webhook_info(row)
