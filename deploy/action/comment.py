"""The action's step that posts the report, or edits the comment that it posted before."""

import json
import os
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import Request, urlopen

PAGE = 100


def call(method: str, path: str, body: str | None = None) -> Any:
    data = None if body is None else json.dumps({"body": body}).encode()
    headers = {"Accept": "application/vnd.github+json", "Content-Type": "application/json"}
    request = Request(os.environ["GITHUB_API_URL"] + path, data, headers, method=method)
    request.add_unredirected_header("Authorization", f"Bearer {os.environ['TOKEN']}")
    with urlopen(request, timeout=30) as answer:
        return json.load(answer)


def own_login() -> str | None:
    """None for the token of a workflow or an app, which may not ask."""
    try:
        return str(call("GET", "/user")["login"])
    except HTTPError as error:
        if error.code != 403:
            raise
        return None


def comments(path: str) -> Iterator[dict[str, Any]]:
    for page in count(1):
        yield from (listed := call("GET", f"{path}?per_page={PAGE}&page={page}"))
        if len(listed) < PAGE:
            return


def post(body: str, mark: str) -> None:
    """All workflows comment as one user, and anyone can copy a mark: only both together tell which comment is ours."""
    issues, login = f"/repos/{os.environ['GITHUB_REPOSITORY']}/issues", own_login()
    thread = f"{issues}/{os.environ['NUMBER']}/comments"
    for comment in comments(thread):
        user = comment["user"] or {}
        if comment["body"].startswith(mark) and (user.get("login") == login if login else user.get("type") == "Bot"):
            call("PATCH", f"{issues}/comments/{comment['id']}", f"{mark}\n{body}")
            return
    call("POST", thread, f"{mark}\n{body}")


def main() -> None:
    try:
        post(Path(os.environ["REPORT"]).read_text(encoding="utf-8"), f"<!-- watchd {quote(os.environ['KEY'])} -->")
    except OSError as error:  # a fork's token can't write, and that says nothing of the pull request
        why = f"status {error.code}" if isinstance(error, HTTPError) else type(error).__name__
        print(f"::warning title=watchd::The comment could not be written ({why}). The job's summary has the report.")


if __name__ == "__main__":
    main()
