"""`python -m bot` is `foureyes`."""

from bot.cli import main

main()
