"""Sample history, so that the demo has a digest to show from the start."""

from bot.demo.past.play import fill

__all__ = ["fill"]
