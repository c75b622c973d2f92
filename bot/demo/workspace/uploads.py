"""Files, uploaded in Slack's three steps: ask for a URL, send the bytes there, and complete."""

import secrets
from collections.abc import Callable

from bot.demo.workspace.directory import joined_channel
from bot.demo.workspace.errors import Malformed
from bot.demo.workspace.model import BOT_USER, File, Upload
from bot.demo.workspace.mrkdwn import Json
from bot.demo.workspace.shapes import Misshapen, array, record, string
from bot.demo.workspace.state import State

_FILES = array(record({"id": string()}, title=string()))


def begin(state: State, args: Json) -> Json:
    if args["length"] <= 0:
        raise Malformed("missing_argument", "length must be above 0")
    upload = Upload(state.new_id("F"), secrets.token_hex(12), args["filename"], args["length"], args.get("alt_txt", ""))
    state.uploads[upload.id] = upload
    return {"file_id": upload.id, "upload_url": f"{state.origin}/upload/{upload.id}/{upload.ticket}"}


def receive(upload: Upload, content: bytes) -> None:
    if len(content) != upload.length:
        raise Malformed("invalid_arguments", f"{len(content)} bytes were sent, and the length was {upload.length}")
    upload.content = content


def complete(state: State, args: Json) -> Json:
    """Without a channel the files stay private. As in Slack, the reply does not name the message that shares them."""
    try:
        _FILES(args["files"], "/files")
    except Misshapen as problem:
        raise Malformed("invalid_arguments", str(problem)) from None
    files = [_file(state, entry) for entry in args["files"]]
    if "channel_id" in args:
        channel, comment = joined_channel(state, args["channel_id"]), args.get("initial_comment", "")
        state.expose({"type": "mrkdwn", "text": comment, "verbatim": True}, notifies=True, unfurls=True)
        state.post(channel.id, BOT_USER, args.get("thread_ts"), text=comment, files=files)
    elif "thread_ts" in args:
        raise Malformed("invalid_arguments", "thread_ts needs channel_id")
    for file in files:
        state.uploads.pop(file.id, None)
    return {"files": [{"id": file.id, "title": file.title} for file in files]}


def _file(state: State, entry: Json) -> File:
    upload = state.uploads.get(entry["id"])
    if not upload or upload.content is None:
        raise Malformed("file_not_found", f"{entry['id']} has not been uploaded, or has been completed already")
    return File(upload.id, upload.name, entry.get("title", upload.name), upload.content, upload.description)


HANDLERS: dict[str, Callable[[State, Json], Json]] = {
    "files.getUploadURLExternal": begin,
    "files.completeUploadExternal": complete,
}
