"""Answers requests: one JSON line in, one out, on two pipes of their own, since studies print."""

import json
import os
import socket
from typing import Any

from watchd.study import Skip
from watchd.worker import adapters
from watchd.worker.faults import Refusal, explain, lacked_memory, missing_framework, print_traceback
from watchd.worker.forking import Forked
from watchd.worker.loading import SkipOnDemand
from watchd.worker.records import Reply, Trouble, WorkerCalls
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
        session, pid = Session(linked), os.getpid()
        for line in lines:
            reply = _answer(session, *json.loads(line))
            if os.getpid() != pid:  # a fork of the study's that came back here
                os._exit(0)
            answers.write(json.dumps(reply, default=vars).encode() + b"\n")
            answers.flush()
    os._exit(0)


def _answer(session: WorkerCalls, request: str, arguments: dict[str, Any]) -> Reply:
    try:
        return Reply(value=getattr(session, request)(**arguments))
    except Forked:
        raise
    except Skip as skip:
        reason = str(skip) or "no reason given"
        return Reply(trouble=Trouble(status="skipped", reason=reason, on_demand=isinstance(skip, SkipOnDemand)))
    except BaseException as error:
        if absent := missing_framework(error):
            return Reply(trouble=Trouble(status="skipped", reason=absent))
        if not isinstance(error, Refusal):
            print_traceback(error)
        trouble = Trouble(status="failed", reason=explain(error), out_of_memory=lacked_memory(error))
        return Reply(trouble=trouble, broken=not adapters.healthy())
