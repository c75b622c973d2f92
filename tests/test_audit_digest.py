"""What retention leaves of a digest."""

from tests.stage import BEN
from tests.test_audit_erasure import DAY
from tests.test_digest import monday, weekly  # noqa: F401


async def test_a_digest_can_be_marked_reviewed_after_retention_has_passed_it(weekly):  # noqa: F811
    stage = weekly
    stage.config["audit"] = {"retention": "2d"}
    await stage.receipt(await stage.ask())
    digest, _ = await monday(stage)
    await stage.skip(3 * DAY)
    await stage.slack.click(BEN, digest, "Mark reviewed")
    await stage.shows(digest, "Reviewed by @Ben")
