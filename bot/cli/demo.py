"""`foureyes demo`."""

import logging
import os
import threading
import webbrowser
from pathlib import Path
from typing import Annotated
from urllib.request import getproxies

from cyclopts import Parameter, validators

from bot.cli.process import start_logging, until_stopped
from bot.cli.terminal import CONFIG, redactor, say


async def demo(
    *,
    config: Annotated[
        Path | None, Parameter(help="Try your own tools and policy. Reads run; writes are shown and not sent.")
    ] = None,
    model: Annotated[
        str | None, Parameter(help="A model to use, with OPENAI_API_KEY or OPENAI_BASE_URL; or `scripted`.")
    ] = None,
    port: Annotated[
        int,
        Parameter(
            help="The page's port. By default, a free one.",
            show_default=False,
            validator=validators.Number(gte=0, lte=65535),
        ),
    ] = 0,
    no_browser: Annotated[bool, Parameter(help="Only print the link.", show_default=False)] = False,
) -> None:
    from bot.demo.app import OWN_NOTICE, Demo, live_model

    start_logging(logging.WARNING)
    env = dict(os.environ)
    _keep_slack_local()
    live = live_model(config or CONFIG, env, model)
    async with Demo(env, config, live, port=port, redactor=redactor) as running:
        say("Foureyes is running in a stand-in workspace. Open this link:\n\n    ", (running.url, "bold"), "\n")
        say(f"The model is {live.settings.name}." if live else "The model is scripted. For a real one, see --help.")
        if config:
            say(OWN_NOTICE)
        say("Ctrl-C stops it, and nothing is kept.")
        if not no_browser:  # In a thread of its own, as some browsers do not return until they are closed.
            threading.Thread(target=webbrowser.open, args=[running.url], daemon=True).start()
        await until_stopped()


def _keep_slack_local() -> None:
    """Slack's libraries read the process's environment by themselves, for tokens and for a proxy."""
    for name in [name for name in os.environ if name.startswith("SLACK_")]:
        del os.environ[name]
    if proxies := getproxies():
        os.environ["no_proxy"] = ",".join(filter(None, [proxies.get("no"), "127.0.0.1"]))
