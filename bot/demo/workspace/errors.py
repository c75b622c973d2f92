"""The two ways in which Slack says no."""


class SlackError(Exception):
    """A well-formed call that the workspace's state does not allow, such as a post to a channel the bot has left."""

    def __init__(self, error: str, reason: str = "") -> None:
        super().__init__(f"{error}: {reason}" if reason else error)
        self.error = error
        self.reason = reason


class Malformed(SlackError):
    """A call that no workspace would take, and so always a bug in the caller."""
