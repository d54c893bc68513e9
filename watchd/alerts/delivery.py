"""Sends stored messages: in order for each webhook, with back-off, and never holding up a measurement."""

import base64
import gc
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import anyio
import httpx

from watchd.alerts.page_wait import PAGE_WAIT, alerts_held
from watchd.config.project import Project
from watchd.config.settings import Endpoint, Webhook, is_web_url
from watchd.errors import BadInput, Failure
from watchd.files import try_lock
from watchd.host.control import now
from watchd.records.alerts import HEARTBEAT, Delivery
from watchd.store import alerts
from watchd.store.database import open_store
from watchd.store.spool import Entry

ATTEMPT_SECONDS = 10
FIRST_PAUSE, LONGEST_PAUSE = 2, 3600
GIVE_UP = timedelta(days=3)
# A late heartbeat would vouch for a daemon that may have died since.
HEARTBEAT_GIVE_UP = timedelta(hours=1)
SLACK_GAP = timedelta(seconds=1)
LOOPBACK = ("localhost", "127.0.0.1", "::1")


async def deliver(
    project: Project, say: Callable[[str], None], *, eager: bool, impatient: bool = False
) -> datetime | None:
    """One try at all that is due, and when the next will be.

    With `eager`, our own back-off is not waited for; with `impatient`, nor are pages that are being published.
    """
    with anyio.move_on_after(ATTEMPT_SECONDS + 2):
        while (lock := try_lock(project.state / "delivery.lock")) is None:
            await anyio.sleep(0.05)
    if lock is None:
        return now()
    with lock:
        waiting, last = await anyio.to_thread.run_sync(_load, project)
        # Asked after loading: whoever stored a message had taken the lock by then.
        held = not impatient and alerts_held(project)
        later = [one.created + PAGE_WAIT for one in waiting if held and one.created + PAGE_WAIT > now()]
        waiting = [one for one in waiting if one.created + PAGE_WAIT not in later]

        async def work_through(name: str) -> None:
            own = [delivery for delivery in waiting if delivery.webhook == name]
            if due := await _send_in_order(project, own, last.get(name), say, eager):
                later.append(due)

        async with anyio.create_task_group() as group:
            for name in {delivery.webhook for delivery in waiting}:
                group.start_soon(work_through, name)
        return min(later, default=None)


def _load(project: Project) -> tuple[list[Delivery], dict[str, Delivery]]:
    with open_store(project) as store:
        return alerts.waiting_deliveries(store), alerts.last_delivered(store)


def _save(project: Project, delivery: Delivery) -> None:
    entry = Entry()
    alerts.add_delivery(entry, delivery)
    with open_store(project) as store:
        store.commit(entry)


def note_repair(project: Project, message: Delivery) -> None:
    """A webhook that works again lets the heartbeat go on, with no need to wait for the next finding."""
    with suppress(BadInput, Failure, OSError), open_store(project) as store:
        if message.webhook in alerts.failing_webhooks(store):
            entry = Entry()
            alerts.add_delivery(entry, message)
            store.commit(entry)


def problems(project: Project) -> dict[str, str | None]:
    """What, if anything, keeps this process from reaching each webhook and the heartbeat."""
    found = {f"webhook {webhook.label}": unusable(webhook) for webhook in project.settings.webhook}
    return found | ({HEARTBEAT: unusable(project.settings.heartbeat)} if project.settings.heartbeat else {})


def unusable(endpoint: Endpoint | None) -> str | None:
    if endpoint is None:
        return "it is no longer in watchd.toml"
    if endpoint.address is None:
        return f"${endpoint.url_env} is not set"
    if not is_web_url(endpoint.address):
        return f"${endpoint.url_env} does not hold an http or https URL"
    if isinstance(endpoint, Webhook) and endpoint.secret_env and endpoint.key is None:
        return f"${endpoint.secret_env} is not set"
    if isinstance(endpoint, Webhook) and endpoint.key and _key_bytes(endpoint.key) is None:
        return "its secret is not base64, with or without whsec_ in front; `openssl rand -base64 32` makes one"
    return None


async def _send_in_order(
    project: Project, deliveries: Sequence[Delivery], last: Delivery | None, say: Callable[[str], None], eager: bool
) -> datetime | None:
    """A message that must wait holds back those behind it, or a recovery could arrive before its finding."""
    name, settings = deliveries[0].webhook, project.settings
    heartbeat = settings.heartbeat if name == HEARTBEAT else None
    endpoint = next((webhook for webhook in settings.webhook if webhook.label == name), heartbeat)
    sent = last.finished if last else None
    for delivery in deliveries:
        ends = delivery.created + (HEARTBEAT_GIVE_UP if name == HEARTBEAT else GIVE_UP)
        if (problem := unusable(endpoint)) and endpoint and now() < ends:
            say(f"{name}: not sent, since {problem}; the message waits")
            return ends  # the daemon's environment may have what this one lacks
        if problem or (now() >= ends and (delivery.attempts or name == HEARTBEAT)):
            lapsed = f"given up; last: {delivery.error}" if delivery.error else "given up, and never tried"
            delivery = replace(delivery, state="failed", finished=now(), error=problem or lapsed)
        elif (due := max(now() if eager else delivery.due, delivery.hold or now())) > now():
            return min(due, ends)
        else:
            assert endpoint
            if sent and isinstance(endpoint, Webhook) and endpoint.kind == "slack":
                await anyio.sleep(min(SLACK_GAP, max(timedelta(), sent + SLACK_GAP - now())).total_seconds())
            delivery, sent = await send(project, endpoint, delivery), now()
        with anyio.CancelScope(shield=True):
            await anyio.to_thread.run_sync(_save, project, delivery)
        if delivery.state == "waiting":
            say(f"{name}: {delivery.error}; it will be tried again")
            return min(delivery.due, ends)
        say(f"{name}: delivered" if delivery.state == "delivered" else f"{name}: failed for good: {delivery.error}")
    return None


async def send(project: Project, endpoint: Endpoint, delivery: Delivery) -> Delivery:
    delivery = replace(delivery, attempts=delivery.attempts + 1)
    hold = None
    try:
        with anyio.fail_after(ATTEMPT_SECONDS):  # httpx's own limits restart with every byte of a slow answer
            status, retry_after, cause = await _request(endpoint, delivery)
        if 200 <= status < 300:
            return replace(delivery, state="delivered", finished=now(), error=None)
        error, hold = f"HTTP {status} {cause}".rstrip(), _retry_after(retry_after)
        if status < 500 and status not in (407, 408, 425, 429):
            return replace(delivery, state="failed", finished=now(), error=error)
    except TimeoutError:
        error = f"no answer in {ATTEMPT_SECONDS} s"
    except Exception as failure:  # proxies' libraries have errors of their own
        error = project.secrets.redact(f"{type(failure).__name__}: {failure}".removesuffix(": "))[:200]
    finally:
        gc.collect()  # a closed client is a cycle that holds a megabyte of certificates, which Python does not count
    pause = timedelta(seconds=min(LONGEST_PAUSE, FIRST_PAUSE * 2 ** min(delivery.attempts - 1, 20)))
    return replace(delivery, error=error, hold=hold, due=hold or now() + pause)


def _client(url: str) -> httpx.AsyncClient:
    """Left to itself, httpx refuses every request over one variable that it can't use, even for another host."""
    try:
        trusted = httpx.create_ssl_context()
    except OSError:
        trusted = httpx.create_ssl_context(trust_env=False)
    parts, proxies = urlsplit(url), getproxies()
    if parts.hostname not in LOOPBACK and not proxy_bypass(parts.netloc.rpartition("@")[2]):
        for proxy in filter(None, (proxies.get(parts.scheme), proxies.get("all"))):
            with suppress(ImportError, ValueError, httpx.InvalidURL):
                address = proxy if "://" in proxy else f"http://{proxy}"
                if is_web_url("http://" + address.partition("://")[2]):
                    return httpx.AsyncClient(timeout=None, verify=trusted, trust_env=False, proxy=address)
    return httpx.AsyncClient(timeout=None, verify=trusted, trust_env=False)


async def _request(endpoint: Endpoint, delivery: Delivery) -> tuple[int, str | None, str]:
    """The status, Retry-After, and the cause of a refusal."""
    url, headers = endpoint.address or "", {"user-agent": "watchd", "accept-encoding": "identity"}
    if isinstance(endpoint, Webhook):
        headers["content-type"] = "application/json"
        if endpoint.kind == "json":
            headers |= _standard_headers(delivery, endpoint.key)
    method = "POST" if isinstance(endpoint, Webhook) else "GET"
    # Streamed, since the answer may have no end; no redirect is followed, since the URL is the secret.
    async with (
        _client(url) as client,
        client.stream(method, url, content=delivery.body.encode() or None, headers=headers) as answer,
    ):
        said = ""
        if answer.is_error:
            with anyio.move_on_after(1), suppress(httpx.HTTPError):
                said = (await anext(answer.aiter_raw(), b"")).decode(errors="replace").strip()
        # Only a code such as Slack's channel_is_archived: an error page may repeat the URL.
        cause = said if re.fullmatch(r"[a-z_]{1,60}", said) and said not in url else ""
        return answer.status_code, answer.headers.get("retry-after"), cause


def _standard_headers(delivery: Delivery, key: str | None) -> dict[str, str]:
    """Standard Webhooks. The id stays the same on a retry, so a receiver can drop a repeat."""
    sent = now()
    headers = {"webhook-id": delivery.id, "webhook-timestamp": str(int(sent.timestamp()))}
    if key and (secret := _key_bytes(key)):
        import standardwebhooks

        headers["webhook-signature"] = standardwebhooks.Webhook(secret).sign(delivery.id, sent, delivery.body)
    return headers


def _key_bytes(key: str) -> bytes | None:
    """Decoded here, since the library skips what is not base64, and would sign with a key that nobody meant."""
    text = key.removeprefix("whsec_").rstrip("=")
    try:
        return base64.b64decode(text + "=" * (-len(text) % 4), validate=True) or None
    except ValueError:
        return None


def _retry_after(text: str | None) -> datetime | None:
    if text is None:
        return None
    with suppress(ValueError, OverflowError):
        return now() + timedelta(seconds=max(1.0, float(text)))
    with suppress(ValueError, TypeError):
        time = parsedate_to_datetime(text)
        return max(now() + timedelta(seconds=1), time if time.tzinfo else time.replace(tzinfo=UTC))
    return None
