"""`foureyes run`."""

import logging

from approvals import lint
from bot.app import running
from bot.cli.process import start_logging, until_stopped
from bot.cli.terminal import CONFIG, ConfigFile, redactor
from bot.reload import Reloader

log = logging.getLogger(__name__)


async def run(*, config: ConfigFile = CONFIG) -> None:
    start_logging()
    reloader = Reloader(config)
    async with running(reloader, redactor=redactor) as bot:
        for warning in lint.warnings(reloader.setup.policy):
            log.warning("%s", warning)
        log.info("Foureyes is at work in %s. Ctrl-C stops it.", bot.slack.url)
        await until_stopped()
        log.info("Stopping. A write in flight gets %g seconds to land.", bot.grace)
