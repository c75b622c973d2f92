"""The stand-in workspace in a browser, where one visitor plays everyone."""

from bot.demo.page.scene import Persona
from bot.demo.page.server import Page

__all__ = ["Page", "Persona"]
