"""The public function that runs the studio. It imports FastAPI only when it is called."""

import os
import secrets
import threading
import webbrowser
from collections.abc import Callable, Mapping
from typing import Any

from boxwood.api.frontend import Event, Find, plural, require_extra
from boxwood.server.serving import RunningServer, print_at_once


def run_studio(
    data: str | os.PathLike[str],
    *,
    find: Find | None = None,
    model: str | os.PathLike[str] | None = None,
    out: str | os.PathLike[str] | None = None,
    port: int = 0,
    browser: bool = True,
    labels: bool = True,
    most: int | None = None,
    training: Mapping[str, Any] | None = None,
    on_ready: Callable[[RunningServer], object] = print_at_once,
    on_event: Callable[[Event], None] | None = None,
    **read_options: Any,
) -> None:
    """Label images in the browser, as `boxwood studio` does.

    It listens on loopback only, and returns after Ctrl-C or `RunningServer.stop`.

    Args:
        data: A folder or zip of images and videos, a video, a labelled data set, or a project.
        find: Classes to add, as for `load`. A zero-shot detector, which is downloaded if need be,
            proposes their boxes until the first round of training.
        model: That detector, if not the default.
        out: The project's folder. By default it is NAME-studio, beside the data.
        port: The port. 0 takes a free one.
        browser: Whether to open the studio in the default browser.
        labels: False starts a new project without the labels that the data has.
        most: The largest number of frames to take from each video; at first, 150.
        training: Changes to when and how it trains, such as `{"automatic": False}`. The keys are
            the fields of `boxwood.labelling.rounds.LoopSettings`.
        on_ready: Is called once it answers. By default its address is printed.
        on_event: Is called with each `Progress` and `Failure` of the import.
        read_options: As for `read_dataset`.
    """
    require_extra("serve", "The studio")
    from boxwood.labelling import by_name
    from boxwood.labelling.project import open_project
    from boxwood.labelling.rounds import LoopSettings
    from boxwood.labelling.teacher import zero_shot_source
    from boxwood.server.hosting import Listener
    from boxwood.studio.app import PUBLIC_PATHS, build_app

    loop_settings = LoopSettings.parse(training or {})
    zero_shot = zero_shot_source(find, model)
    token = secrets.token_urlsafe(24)
    with (
        Listener("127.0.0.1", port, token) as listener,  # first, so a port in use fails at once
        open_project(
            data, out=out, labels=labels, most=most, on_event=on_event, **read_options
        ) as project,
    ):
        project.lock()
        if zero_shot:
            by_name.agree(project.store, zero_shot)
        facts = project.describe()
        address = f"{listener.url}/#token={token}"
        announcement = (
            f"{facts['name']}: {plural(facts['counts']['all'], 'image')}. Every edit is saved at "
            f"once in {facts['folder']}, which train, check and convert read. Ctrl-C stops it.\n"
            f"Open {address}"
        )

        def announce() -> None:
            on_ready(RunningServer(listener.url, token, listener.stop, announcement))
            if browser:  # on a thread, since some browsers do not return until they are closed
                threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()

        app = build_app(project, loop_settings)
        listener.run(app, PUBLIC_PATHS, announce, is_local_page=True)
