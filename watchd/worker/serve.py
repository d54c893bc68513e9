"""The protocol: one JSON line in, one out, on two pipes of their own, since studies print."""

from __future__ import annotations

import json
import os
import sys
from typing import Any

from watchd.study import Skip
from watchd.worker import adapters
from watchd.worker.faults import Refusal, explain, missing_framework
from watchd.worker.loading import SkipOnDemand
from watchd.worker.session import Session


def serve(requests: int, replies: int) -> None:
    session, pid = Session(), os.getpid()
    for descriptor in (requests, replies):
        os.set_inheritable(descriptor, False)
    with os.fdopen(requests, "rb") as lines, os.fdopen(replies, "wb") as answers:
        for line in lines:
            reply = _answer(session, json.loads(line))
            if os.getpid() != pid:  # a fork of the study's that came back here
                os._exit(0)
            answers.write(json.dumps(reply).encode() + b"\n")
            answers.flush()
    os._exit(0)


def _answer(session: Session, request: dict[str, Any]) -> dict[str, Any]:
    try:
        return {"value": getattr(session, request.pop("do"))(**request)}
    except Skip as skip:
        reason = str(skip) or "no reason given"
        return {"status": "skipped", "reason": reason, "on_demand": isinstance(skip, SkipOnDemand)}
    except BaseException as error:
        if absent := missing_framework(error):
            return {"status": "skipped", "reason": absent}
        if not isinstance(error, Refusal):
            sys.excepthook(type(error), error, error.__traceback__)
        return {"status": "failed", "reason": explain(error), "broken": not adapters.healthy()}
