"""A stand-in Slack workspace that speaks the real wire protocol. The demo and the tests both run against it."""

from bot.demo.workspace.model import Channel, File, Group, Message, User, View
from bot.demo.workspace.server import Workspace
from bot.demo.workspace.sockets import Unacked

__all__ = ["Channel", "File", "Group", "Message", "Unacked", "User", "View", "Workspace"]
