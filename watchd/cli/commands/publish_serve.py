"""watchd publish and serve."""

import sys
from contextlib import suppress
from typing import Annotated

from watchd.cli.options import Json, ProjectOption, option
from watchd.cli.printing import answer, progress
from watchd.config.project import open_project
from watchd.errors import Failure


def publish(
    no_upload: Annotated[bool, option("--no-upload", "Don't run the settings' upload command.")] = False,
    project: ProjectOption = None,
    as_json: Json = False,
) -> None:
    """Write the whole site again, and upload it if the settings say how."""
    from watchd.host.context import borrowed_context
    from watchd.site import publishing, upload, upload_state

    opened = open_project(project)
    with progress() as control, borrowed_context(opened, opened.home, control, "`watchd publish`") as context:
        publishing.publish(opened, None)
        upload_state.remember(opened, "site", None)
        trouble = None if no_upload else upload.upload(context)
    uploaded = bool(opened.settings.site.upload) and not no_upload and not trouble
    index = opened.site / "index.html"
    answer(as_json, {"site": index, "uploaded": uploaded}, [str(index), *["It was uploaded."] * uploaded])
    if trouble:
        raise Failure(trouble)


def serve(
    port: Annotated[int, option("--port PORT", "0 takes any free one.", min=0, max=65535)] = 8377,
    project: ProjectOption = None,
    as_json: Json = False,
) -> None:
    """Serve the site on this machine's loopback address, until Ctrl-C."""
    from watchd.site.serving import LOOPBACK, open_server

    opened = open_project(project)
    with suppress(KeyboardInterrupt), open_server(opened.site, port) as server:
        if not (opened.site / "index.html").exists():
            from watchd.site import publishing

            publishing.publish(opened)
        url = f"http://{LOOPBACK}:{server.server_port}/"
        answer(as_json, {"url": url}, [f"Serving {url} until Ctrl-C."])
        sys.stdout.flush()
        server.serve_forever()
