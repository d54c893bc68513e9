"""Answers requests, until the pipe closes."""

import os
import socket
from functools import partial

from watchd.worker.channel import Channel
from watchd.worker.forking import Forked
from watchd.worker.records import WorkerCalls
from watchd.worker.session import Session


def serve(requests: int, replies: int, link: int) -> None:
    while True:
        try:
            _serve(requests, replies, link)
        except Forked as child:
            requests, replies, link = child.descriptors


def _serve(requests: int, replies: int, link: int) -> None:
    for descriptor in (requests, replies, link):
        os.set_inheritable(descriptor, False)
    with os.fdopen(requests, "rb") as lines, os.fdopen(replies, "wb") as answers, socket.socket(fileno=link) as linked:
        session, channel = Session(linked), Channel(lines, answers)
        calls: WorkerCalls = session
        while request := channel.peek():
            if request.name == "place" and session.study.adopted:
                from watchd.worker.adopted import host, kinds

                host.Host(session, channel).serve(partial(kinds.play, session.study))
            else:
                channel.answer(partial(getattr(calls, request.name), **request.arguments))
    os._exit(0)
