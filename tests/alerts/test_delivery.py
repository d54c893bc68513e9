"""Messages reach a webhook that is slow, down or strict."""

import base64
import gc
import os
import socket
import ssl
import threading
from dataclasses import replace
from datetime import timedelta
from email.utils import format_datetime

import anyio
import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from tests.support import Receiver, constant_study, opened, wait_for
from watchd.alerts import delivery
from watchd.alerts.outbox import holding_alerts
from watchd.daemon.status import status
from watchd.host.control import now
from watchd.records.alerts import HEARTBEAT
from watchd.store import alerts
from watchd.store.alerts import new_delivery
from watchd.store.database import open_store
from watchd.store.spool import Entry

SECRET = "whsec_" + base64.b64encode(b"a key of thirty-two bytes, or so").decode()


class Outbox:
    def __init__(self, workspace, url, kind="json", more=""):
        self.workspace = workspace
        workspace.write("watchd.toml", f'[[webhook]]\nname = "hook"\nkind = "{kind}"\nurl = "{url}"\n{more}')

    def add(self, body='{"text": "é"}', webhook="hook", **more):
        entry = Entry()
        alerts.add_delivery(entry, replace(new_delivery("run", webhook, body), **more))
        with open_store(opened(self.workspace)) as store:
            store.commit(entry)

    def send(self, eager=False):
        """When the next try is due. Each call starts from the disk, as a new process would."""
        return anyio.run(lambda: delivery.deliver(opened(self.workspace), lambda _: None, eager=eager))

    @property
    def undelivered(self):
        return [(one.state, one.error) for one in status(opened(self.workspace)).deliveries]


@pytest.fixture
def outbox(project, receiver):
    return Outbox(project, receiver.url(), more=f'secret = "{SECRET}"')


def test_a_json_message_is_signed_as_standard_webhooks(outbox, receiver):
    outbox.add()
    assert outbox.send() is None
    (request,) = receiver.requests
    assert Webhook(SECRET).verify(request.body, request.headers) == {"text": "é"}
    with pytest.raises(WebhookVerificationError):
        Webhook(SECRET).verify(request.body + b" ", request.headers)
    outbox.send(eager=True)
    assert len(receiver.requests) == 1


@pytest.mark.parametrize("secret", [SECRET.removeprefix("whsec_"), SECRET.rstrip("=")])
def test_a_secret_needs_neither_prefix_nor_padding(secret):
    message = new_delivery("run", "hook", "{}")
    assert Webhook(SECRET).verify("{}", delivery._standard_headers(message, secret)) == {}


@pytest.mark.parametrize(
    ("answer", "error"), [(500, "HTTP 500"), (429, "HTTP 429"), ("drop", "Error"), ("hang", "no answer")]
)
def test_a_passing_fault_is_tried_again_under_the_same_id(outbox, receiver, monkeypatch, answer, error):
    receiver.script = [answer]
    outbox.add()
    with monkeypatch.context() as patch:
        patch.setattr(delivery, "ATTEMPT_SECONDS", 2 if answer == "hang" else 60)
        assert outbox.send() is not None
    ((state, said),) = outbox.undelivered
    assert state == "waiting"
    assert error in said
    receiver.script = []
    outbox.send(eager=True)
    assert outbox.undelivered == []
    assert len({request.headers["webhook-id"] for request in receiver.requests}) == 1
    assert Webhook(SECRET).verify(receiver.requests[-1].body, receiver.requests[-1].headers)


def test_pauses_double_up_to_an_hour(outbox, receiver):
    receiver.script, project = [503] * 3, opened(outbox.workspace)
    for attempts, seconds in ((0, 2), (5, 64), (5000, 3600)):
        before, message = now(), replace(new_delivery("run", "hook", "{}"), attempts=attempts)
        due = anyio.run(delivery.send, project, project.settings.webhook[0], message).due
        assert before <= due - timedelta(seconds=seconds) <= now()


@pytest.mark.parametrize("as_date", [False, True])
def test_not_even_a_new_run_overrides_retry_after(outbox, receiver, as_date):
    later = now() + timedelta(hours=2)
    receiver.script = [(429, {"retry-after": format_datetime(later, usegmt=True) if as_date else "7200"})]
    outbox.add()
    outbox.add()
    assert outbox.send() >= later.replace(microsecond=0)
    outbox.send(eager=True)
    assert len(receiver.requests) == 1


@pytest.mark.parametrize("value", ["soon", "-5", "nan", "inf", "1e30", ""])
def test_a_senseless_retry_after_is_survived(outbox, receiver, value):
    receiver.script = [(429, {"retry-after": value})]
    outbox.add()
    assert outbox.send() < now() + timedelta(seconds=3)


@pytest.mark.parametrize("code", [302, 400, 403, 404, 410])
def test_a_final_answer_is_shown_and_holds_back_nothing(outbox, receiver, code):
    receiver.script = [(code, {"location": receiver.url("/elsewhere")})]
    outbox.add("1")
    outbox.add("2")
    outbox.send()
    assert [request.body for request in receiver.requests] == [b"1", b"2"]
    assert outbox.undelivered == [("failed", f"HTTP {code}")]


def test_status_shows_an_old_failure_until_a_later_message_gets_through(outbox, project):
    outbox.add(created=now() - timedelta(days=30), state="failed", error="HTTP 404", attempts=1)
    shown = project.watchd("status", expect=0).out
    assert shown.startswith("1 message could not be delivered")
    assert "failed for good; HTTP 404 after 1 try" in shown
    outbox.add()
    outbox.send()
    assert outbox.undelivered == []


def test_a_recovery_never_overtakes_its_finding(outbox, receiver):
    receiver.script = [500]
    outbox.add("finding")
    outbox.add("recovery")
    outbox.send()
    outbox.send(eager=True)
    assert [request.body for request in receiver.requests] == [b"finding", b"finding", b"recovery"]


def test_slack_gets_one_message_a_second(project, receiver):
    outbox = Outbox(project, receiver.url(), "slack")
    for _ in range(2):
        outbox.add()
        outbox.send()
    first, second = receiver.requests
    assert second.time - first.time >= 0.99


def test_one_webhooks_outage_does_not_hold_back_another(project, receiver):
    with Receiver() as down:
        down.script = [500]
        outbox = Outbox(project, down.url(), more=f'[[webhook]]\nname = "up"\nurl = "{receiver.url()}"')
        outbox.add()
        outbox.add(webhook="up")
        outbox.send()
    assert (len(receiver.requests), outbox.undelivered) == (1, [("waiting", "HTTP 500")])


def test_what_is_given_up(project, receiver):
    outbox = Outbox(project, receiver.url(), more=f'[heartbeat]\nurl = "{receiver.url("/beat")}"')
    outbox.add("never tried", created=now() - timedelta(days=9))
    outbox.add("tried for days", created=now() - timedelta(days=4), attempts=80, error="HTTP 503")
    outbox.add("", HEARTBEAT, created=now() - timedelta(hours=2))
    outbox.add(webhook="removed")
    outbox.send()
    assert [request.body for request in receiver.requests] == [b"never tried"]
    assert outbox.undelivered == [
        ("failed", "it is no longer in watchd.toml"),
        ("failed", "given up, and never tried"),
        ("failed", "given up; last: HTTP 503"),
    ]


def test_a_message_waits_for_a_process_that_has_the_url(project, receiver, monkeypatch):
    outbox = Outbox(project, "")
    project.write("watchd.toml", '[[webhook]]\nname = "hook"\nurl_env = "HOOK_URL"')
    outbox.add()
    outbox.send(eager=True)
    assert outbox.undelivered == [("waiting", None)]
    monkeypatch.setenv("HOOK_URL", receiver.url())
    outbox.send()
    assert (outbox.undelivered, len(receiver.requests)) == ([], 1)


def test_alerts_test_tries_each_webhook(outbox, project, receiver):
    assert project.watchd("alerts", "test", expect=0).out == "hook: delivered\n"
    assert Webhook(SECRET).verify(receiver.requests[0].body, receiver.requests[0].headers)["type"] == "watchd.test"
    receiver.script = [404]
    (tried,) = project.watchd("alerts", "test", "--json", expect=3).json["webhooks"]
    assert tried == {"name": "hook", "delivered": False, "error": "HTTP 404"}


@pytest.mark.parametrize(
    ("body", "error"), [(b"channel_is_archived", "HTTP 410 channel_is_archived"), (b"Cannot POST /key", "HTTP 410")]
)
def test_a_refusal_keeps_slacks_cause_but_no_error_page(project, body, error):
    def refuse():
        with server.accept()[0] as peer:
            peer.sendall(b"HTTP/1.1 410 Gone\r\ncontent-length: %d\r\n\r\n%s" % (len(body), body))
            while peer.recv(4096):
                pass

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=refuse, daemon=True).start()
        outbox = Outbox(project, f"http://127.0.0.1:{server.getsockname()[1]}/key")
        outbox.add()
        outbox.send()
    assert outbox.undelivered == [("failed", error)]


def test_only_a_usable_proxy_for_that_host_is_used(outbox, receiver, monkeypatch):
    def arrives(**variables):
        with monkeypatch.context() as patch:
            for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
                patch.delenv(name)
            for name, value in variables.items():
                patch.setenv(name, value)
            before = len(receiver.requests)
            assert anyio.run(delivery.send, here, here.settings.webhook[0], message).state == "delivered"
        return "directly" if len(receiver.requests) > before else "by proxy"

    here, message = opened(outbox.workspace), new_delivery("run", "hook", "{}")
    with Receiver() as proxy:
        good = proxy.url("")
        socks = good.replace("http", "socks4")
        assert arrives(HTTP_PROXY=good) == "directly"
        monkeypatch.setattr(delivery, "LOOPBACK", ())
        for bad in (socks, "http://[", "http://127.0.0.1:port", "http://"):
            assert arrives(ALL_PROXY=bad) == "directly"
        assert arrives(HTTP_PROXY=good, NO_PROXY="[::1],127.0.0.1") == arrives(SSL_CERT_FILE="/none") == "directly"
        assert arrives(HTTP_PROXY=good, HTTPS_PROXY=socks) == arrives(ALL_PROXY=good[7:]) == "by proxy"


def test_messages_wait_for_their_pages_but_not_for_ever(outbox, receiver, monkeypatch):
    with holding_alerts(opened(outbox.workspace), print):
        outbox.add("late", created=now() - timedelta(minutes=3))
        outbox.add("fresh")
        assert outbox.send(eager=True) > now()
        assert [request.body for request in receiver.requests] == [b"late"]
    outbox.send()
    assert len(receiver.requests) == 2
    outbox.add()
    monkeypatch.setattr("watchd.alerts.outbox.PAGE_WAIT", timedelta())
    with holding_alerts(opened(outbox.workspace), print):  # with no daemon
        wait_for(lambda: len(receiver.requests) == 3)


def test_a_closed_pipe_changes_no_status_report_or_alert(outbox, project, receiver):
    project.write("studies/a.py", constant_study("1 / 0"))
    reading, writing = os.pipe()
    os.close(reading)
    for arguments, expected in ((["trigger", "--junit", "out.xml"], 3), (["--help"], 0), (["list", "--x"], 2)):
        assert project.start(*arguments, stdout=writing, stderr=writing).wait() == expected
    os.close(writing)
    assert "ZeroDivisionError" in (project.root / "out.xml").read_text()
    assert len(receiver.requests) == 1


def test_a_sent_message_leaves_no_certificates_in_memory(outbox, receiver):
    """A daemon makes too few objects for Python to collect them by itself, and would grow by a megabyte a message."""

    def contexts():
        return sum(type(one) is ssl.SSLContext for one in gc.get_objects())

    for _ in range(5):
        outbox.add()
    gc.collect()
    before = contexts()
    gc.disable()
    try:
        outbox.send()
        assert len(receiver.requests) == 5 and contexts() <= before
    finally:
        gc.enable()
