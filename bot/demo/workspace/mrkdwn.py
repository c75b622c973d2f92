"""Parses mrkdwn into rich-text elements, so that whatever reads a message has one format to understand."""

import re
from typing import Any

Json = dict[str, Any]

BROADCASTS = ("here", "channel", "everyone")
_STYLES = {"*": "bold", "_": "italic", "~": "strike", "`": "code"}
_TOKEN = r"<(?P<token>(?:[@#!]|[a-zA-Z][\w+.-]*:|www\.)[^<>\n]*)>"
_LITERAL = re.compile(_TOKEN)
_INLINE = re.compile(
    _TOKEN
    + r"|`(?P<code>[^`\n]+)`"
    + r"|(?<![^\W_])(?P<mark>[*_~])(?P<marked>(?![\s*~])(?:<[^<>\n]*>|[^\n<])+?)(?<!\s)(?P=mark)(?![^\W_])"
    + r"|(?<!\w):(?P<emoji>[a-z0-9_+-]+):"
)
_QUOTED_LINES = re.compile(r"((?:^(?:>|&gt;).*\n?)+)", re.MULTILINE)
_QUOTE_MARK = re.compile(r"^(?:>|&gt;) ?", re.MULTILINE)


def unescape(text: str) -> str:
    return text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")


def parse(text: str) -> Json:
    """The rich_text block that shows the same as `text`."""
    parts: list[Json] = []

    def add(kind: str, piece: str, pattern: re.Pattern[str] = _INLINE) -> None:
        if piece := piece.strip("\n"):
            parts.append({"type": f"rich_text_{kind}", "elements": _inline(piece, {}, pattern)})

    for fence, piece in enumerate(re.split(r"```(.+?)```", text, flags=re.DOTALL)):
        if fence % 2:
            add("preformatted", piece, _LITERAL)
            continue
        for quoted, lines in enumerate(_QUOTED_LINES.split(piece)):
            add("quote" if quoted % 2 else "section", _QUOTE_MARK.sub("", lines))
    return {"type": "rich_text", "elements": parts}


def tokens(text: str) -> list[Json]:
    """The live tokens of `text`. Code formatting does not disarm them."""
    return [_token(match["token"]) for match in _LITERAL.finditer(text)]


def _inline(text: str, style: Json, pattern: re.Pattern[str]) -> list[Json]:
    styled = {"style": style} if style else {}
    elements: list[Json] = []
    position = 0

    def add_text(end: int) -> None:
        if end > position:
            elements.append({"type": "text", "text": unescape(text[position:end]), **styled})

    for match in pattern.finditer(text):
        add_text(match.start())
        position = match.end()
        if match["token"]:
            elements.append(_token(match["token"]) | styled)
        elif match["code"]:
            elements += _inline(match["code"], style | {"code": True}, _LITERAL)
        elif match["mark"]:
            elements += _inline(match["marked"], style | {_STYLES[match["mark"]]: True}, _INLINE)
        else:
            elements.append({"type": "emoji", "name": match["emoji"]})
    add_text(len(text))
    return elements


def _token(body: str) -> Json:
    target, _, label = (unescape(part) for part in body.partition("|"))
    match target[0], target[1:].split("^"):
        case "@", [user]:
            return {"type": "user", "user_id": user}
        case "#", [channel]:
            return {"type": "channel", "channel_id": channel}
        case "!", [name] if name in BROADCASTS:
            return {"type": "broadcast", "range": name}
        case "!", ["subteam", group]:
            return {"type": "usergroup", "usergroup_id": group}
        case "!", ["date", seconds, form, *_] if seconds.isdecimal():
            return {"type": "date", "timestamp": int(seconds), "format": form, "fallback": label}
        case (("@" | "#" | "!"), _):
            return {"type": "text", "text": f"<{label or target}>"}
    return {"type": "link", "url": target, **({"text": label} if label else {})}
