"""The public functions of `watch`. They import its extra only when they are called."""

import os
from collections.abc import Callable
from functools import partial

from boxwood.api.frontend import plural, require_extra
from boxwood.server.serving import RunningServer, print_at_once


def run_watch(
    site: str | os.PathLike[str],
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    token: str | None = None,
    threads: int | None = None,
    on_ready: Callable[[RunningServer], object] = print_at_once,
) -> None:
    """Run the cameras of a site file, as `boxwood watch` does.

    It returns after Ctrl-C or `RunningServer.stop`, once the last events are stored.

    Args:
        site: The site file.
        host, port, token: Of the page, as for `serve`.
        threads: The cores that the models share; all of them if not given.
        on_ready: Is called once the page answers. By default its address is printed.
    """
    require_extra("watch", "Watching cameras")
    from boxwood.dashboard.app import PUBLIC_PATHS, build_app
    from boxwood.server.hosting import Listener
    from boxwood.watch.site_file import read_site
    from boxwood.watch.supervisor import Supervisor

    supervisor = Supervisor(read_site(site), threads)
    # A folder in use is named first, since it explains why the port is in use too.
    with supervisor.open_store(), Listener(host, port, token) as listener, supervisor:
        cameras, cores = plural(len(supervisor.cameras), "camera"), supervisor.threads
        announcement = (
            f"Watching {cameras} on {plural(cores, 'core')}, with the data in "
            f"{supervisor.site.data}. Ctrl-C stops it.\n{listener.describe()}"
        )
        running = RunningServer(listener.url, listener.token, listener.stop, announcement)
        app = build_app(supervisor, has_token=listener.token is not None)
        listener.run(app, PUBLIC_PATHS, on_ready=partial(on_ready, running))


def check_site(site: str | os.PathLike[str]) -> str:
    """Check a site file, as `boxwood watch --check` does, and describe what it would run.

    Its models are loaded. No camera or receiver is connected to, and nothing is written.

    Raises:
        BoxwoodError: With a line for each mistake.
    """
    require_extra("watch", "Watching cameras")
    from boxwood.watch.plan import describe_plan, plan_site
    from boxwood.watch.site_file import read_site

    loaded = read_site(site)
    return describe_plan(loaded, plan_site(loaded))
