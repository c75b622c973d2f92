"""The demo's page in a real browser, with the test playing the bot."""

import re
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

import aiohttp
import pytest
from playwright.async_api import expect
from slack_sdk.socket_mode.aiohttp import SocketModeClient
from slack_sdk.web.async_client import AsyncWebClient

from bot.demo.page import Page, Persona
from bot.demo.workspace import Workspace
from tests.browser import opened, pane, press
from tests.test_workspace import (
    TABLE,
    Listener,
    actions,
    button,
    chart,
    field,
    modal,
    option,
    pie,
    plain,
    points,
    rich,
    section,
)

NOON_UTC = 1_800_014_400
PHONE = {"width": 390, "height": 800}


@pytest.fixture
async def demo():
    async with Workspace() as slack:
        slack.add_user("UANN", "Ann", tz="Europe/Berlin")
        slack.add_user("UBOB", "Bob", tz="America/New_York")
        slack.add_channel("COPS", "ops", ["UANN", "UBOB"])
        slack.add_channel("CAUDIT", "audit", ["UBOB"], private=True)
        api, app = AsyncWebClient(slack.bot_token, base_url=slack.api_url), Listener()
        client = SocketModeClient(slack.app_token, web_client=api)
        client.socket_mode_request_listeners.append(app)
        await client.connect()
        page = Page(
            slack,
            people=[Persona("UANN", "Requester"), Persona("UBOB", "Approver")],
            channel="COPS",
            suggestions={"COPS": ["refund ORD-1"]},
            model_label="no API key needed",
            scripted=True,
            notice="Nothing here is real.",
            shortcuts={"takeover": "Take over"},
        )

        async def post(*blocks, channel="COPS", text="hello", **arguments):
            await api.chat_postMessage(channel=channel, text=text, blocks=list(blocks), **arguments)
            return slack.messages(channel)[-1]

        async def heard(gesture):
            """What the app hears last, once the page has had its answer to `gesture`."""
            async with world.tab.expect_response("**/act"):
                await gesture
            return app.last

        world = SimpleNamespace(slack=slack, api=api, app=app, post=post, heard=heard, url=await page.start())
        yield world
        await page.close()
        await client.close()


@pytest.fixture
async def tab(demo):
    async with opened(demo.url) as demo.tab:
        yield demo.tab


async def type_and_send(tab, box, text):
    await tab.get_by_role("textbox", name=box).fill(text)
    await tab.keyboard.press("Enter")


async def test_only_the_link_opens_the_page_and_only_from_its_own_origin(demo):
    origin = "http://" + urlsplit(demo.url).netloc
    say = {"act": "say", "user": "UANN", "channel": "COPS", "text": "hi"}
    async with aiohttp.ClientSession() as http:

        async def status(url, json=None, **headers):
            async with http.request("POST" if json else "GET", url, json=json, headers=headers) as response:
                return response.status

        for path in ("/", "/wrong/", "/wrong/main.js", "/wrong/live", "/wrong/files/F1", "/é/"):
            assert await status(origin + path) == 403
        assert await status(demo.url, Host="rebound.test") == 403
        assert await status(demo.url + "live", Origin="http://other.test") == 403
        assert await status(demo.url + "act", say, Origin="http://other.test") == 403
        assert await status(demo.url + "..%2Fserver.py") == 404
        for bad in ({"user": demo.slack.bot_user}, {"channel": "CAUDIT"}, {"text": ""}, {"act": "shout"}):
            assert await status(demo.url + "act", say | bad) == 400
        assert demo.slack.posted == {}
        assert await status(demo.url + "act", say, Origin=origin) == 200
        async with http.get(demo.url) as response:
            assert "default-src 'none'" in response.headers["Content-Security-Policy"]


async def test_a_newcomer_asks_with_a_suggestion_and_approves_as_someone_else(demo, tab):
    for words in ("Scripted model", "Nothing here is real.", "Pick a suggestion"):
        await expect(tab.get_by_text(words)).to_be_visible()
    event = (await demo.heard(press(tab, "refund ORD-1")))["event"]
    assert (event["user"], event["text"]) == ("UANN", f"<@{demo.slack.bot_user}> refund ORD-1")

    expires = {"type": "date", "timestamp": NOON_UTC, "format": "Expires {date_num} {time}"}
    card = await demo.post(rich(expires), actions(button("Approve", value="rev1")), thread_ts=event["ts"])
    thread = pane(tab, "Thread")
    await expect(thread).to_contain_text("Expires 2027-01-15 13:00")
    await tab.get_by_role("radio", name="Bob Approver").check()
    await expect(thread).to_contain_text("Expires 2027-01-15 07:00")
    click = await demo.heard(press(thread, "Approve"))
    assert (click["user"]["id"], click["actions"][0]["value"]) == ("UBOB", "rev1")

    await demo.api.chat_update(channel="COPS", ts=card.ts, text=":white_check_mark: *Refunded*")
    await expect(thread).to_contain_text("✅ Refunded")
    await expect(thread.get_by_role("button", name="Approve")).to_have_count(0)


async def test_the_composer_encodes_as_slack_does_and_keeps_commands_out_of_threads(demo, tab):
    await expect(tab.get_by_role("heading", name="#ops")).to_be_visible()
    command = await demo.heard(type_and_send(tab, "Message", "/foureyes freeze all"))
    assert (command["command"], command["text"]) == ("/foureyes", "freeze all")
    said = await demo.heard(type_and_send(tab, "Message", "@foureyes <!here> & x@Bob, @Bob https://a.test/?a&b."))
    assert said["event"]["text"] == (
        f"<@{demo.slack.bot_user}> &lt;!here&gt; &amp; x@Bob, <@UBOB> <https://a.test/?a&amp;b>."
    )
    await type_and_send(tab, "Reply", "/foureyes status")
    await expect(tab.get_by_role("status")).to_contain_text("do not work in threads")
    await expect(tab.get_by_role("textbox", name="Reply")).to_have_value("/foureyes status")
    reply = await demo.heard(type_and_send(tab, "Reply", "thanks"))
    assert reply["event"]["thread_ts"] == said["event"]["ts"]


async def test_blocks_are_drawn_and_their_text_never_becomes_markup(demo, tab):
    markup = "<img src=x onerror=alert(1)>"
    await demo.post(
        {"type": "header", "text": plain("Report")},
        section("*bold* `code` <https://a.test|docs> <javascript:alert(1)|trap>\n> quoted"),
        rich({"type": "text", "text": markup}),
        TABLE,
    )
    message = tab.get_by_role("article")
    await expect(message.get_by_role("heading")).to_have_text("Report")
    await expect(message.locator("strong, code, blockquote, th")).to_have_text(["bold", "code", "quoted", "a", "b"])
    await expect(message.get_by_role("link")).to_have_text(["docs"])
    await expect(message).to_contain_text(markup)


async def test_a_chart_is_drawn_to_scale_with_a_legend_and_its_figures_in_words(demo, tab):
    await tab.set_viewport_size(PHONE)
    done, failed = points("Tue", value=6) + points("Mon", value=3), points("Mon", "Tue", value=0)
    await demo.post(chart(("Done", done), ("<b>Failed", failed)), pie(2))
    bars = tab.get_by_role("img", name="Changes, bar chart. Done: Tue 6, Mon 3. <b>Failed: Mon 0, Tue 0")
    await expect(bars).to_be_visible()
    monday, tuesday, *none = await bars.locator("rect").evaluate_all("all => all.map(bar => bar.height.baseVal.value)")
    assert tuesday == 2 * monday > 0 and none == [0, 0]
    assert (await bars.bounding_box())["width"] < PHONE["width"]
    await expect(tab.get_by_role("list", name="Legend").get_by_role("listitem")).to_have_text(
        ["Done", "<b>Failed", "Done (2)"]
    )


async def test_an_image_is_shown_and_any_other_file_is_downloaded(demo, tab):
    await demo.api.files_upload_v2(channel="COPS", filename="a.PNG", content=await tab.screenshot(), alt_txt="Bars")
    await demo.api.files_upload_v2(channel="COPS", filename="wéek 1.svg", title="The week", content="<svg/>")
    await expect(tab.get_by_role("img", name="Bars")).to_have_js_property("naturalWidth", tab.viewport_size["width"])
    async with tab.expect_download() as started:
        await tab.get_by_role("link", name="The week").click()
    download = await started.value
    assert (download.suggested_filename, Path(await download.path()).read_text()) == ("wéek 1.svg", "<svg/>")
    async with aiohttp.request("GET", download.url) as response:
        assert response.content_type == "application/octet-stream"


async def test_home_is_each_persons_own_follows_updates_and_has_working_buttons_and_links(demo, tab):
    await tab.set_viewport_size(PHONE)
    card, home = await demo.post(text="the waiting card"), pane(tab, "Home")
    event = (await demo.heard(press(tab, "Home")))["event"]
    assert (event["type"], event["user"]) == ("app_home_opened", "UANN")
    await demo.api.views_publish(user_id="UANN", view={"type": "home", "blocks": [section("For Ann")]})
    await expect(home).to_contain_text("For Ann")
    assert (await demo.heard(tab.get_by_role("radio", name="Bob").check()))["event"]["user"] == "UBOB"
    await expect(home).not_to_contain_text("For Ann")
    for words in ("Nothing", "One card"):
        blocks = [section(f"<{demo.slack.permalink(card)}|{words}>"), actions(button("Refresh"))]
        await demo.api.views_publish(user_id="UBOB", view={"type": "home", "blocks": blocks})
        await expect(home.get_by_role("link")).to_have_text(words)
    click = await demo.heard(press(home, "Refresh"))
    assert (click["user"]["id"], click["view"]["type"]) == ("UBOB", "home")
    await home.get_by_role("link").click()
    await expect(pane(tab, "Thread")).to_contain_text("the waiting card")
    await expect(home).to_be_hidden()


async def test_each_person_sees_only_their_own_conversations_and_private_answers(demo, tab):
    await demo.api.chat_postEphemeral(channel="COPS", user="UBOB", text="For Bob")
    await demo.post(channel="CAUDIT", text="Weekly digest")
    await demo.post(text="For all")
    await expect(tab.get_by_role("article")).to_have_text([re.compile("For all")])
    await expect(tab.get_by_role("navigation").get_by_role("button")).to_have_text(["⌂Home", "#ops", "Foureyes"])
    await tab.get_by_role("radio", name="Bob").check()
    await expect(tab.get_by_role("article").first).to_contain_text(re.compile("Only visible to you.*For Bob"))
    await press(tab, "#audit, 1 unread")
    await expect(tab.get_by_role("button", name="#audit", exact=True)).to_have_attribute("aria-current", "true")
    await tab.get_by_role("radio", name="Ann").check()
    await expect(tab.get_by_role("article")).to_have_text([re.compile("For all")])


async def test_updates_keep_the_draft_and_the_readers_place(demo, tab):
    for number in range(30):
        await demo.post(text=f"line {number}")
    await expect(tab.get_by_text("line 29")).to_be_in_viewport()
    await tab.get_by_role("textbox", name="Message").fill("half a thou")
    await tab.get_by_text("line 3", exact=True).scroll_into_view_if_needed()
    await demo.post(text="newest")
    await expect(tab.get_by_text("newest")).to_be_attached()
    await expect(tab.get_by_text("line 3", exact=True)).to_be_in_viewport()
    await expect(tab.get_by_role("textbox", name="Message")).to_have_value("half a thou")


async def test_a_confirmed_click_carries_the_button_that_was_shown(demo, tab):
    confirm = {"title": plain("Sure?"), "text": plain("It is final."), "confirm": plain("Yes"), "deny": plain("No")}
    card = await demo.post(actions(button("Approve", value="rev1", confirm=confirm)))
    await press(tab, "Approve")
    await press(tab.get_by_role("alertdialog"), "No")
    await press(tab, "Approve")
    edited = [section("Edited"), actions(button("Approve", value="rev2"))]
    await demo.api.chat_update(channel="COPS", ts=card.ts, text="edited", blocks=edited)
    await expect(tab.get_by_text("Edited")).to_be_attached()
    await demo.heard(press(tab.get_by_role("alertdialog"), "Yes"))
    assert [request.payload["actions"][0]["value"] for request in demo.app.heard] == ["rev1"]


async def test_menus_send_options_and_shortcuts_and_permalinks_open_their_thread(demo, tab):
    root = await demo.post(actions({"type": "overflow", "options": [option("Details")]}))
    await press(tab, "More options")
    click = await demo.heard(tab.get_by_role("menuitem", name="Details").click())
    assert click["actions"][0]["selected_option"]["value"] == "details"
    await press(tab, "Message actions")
    shortcut = await demo.heard(tab.get_by_role("menuitem", name="Take over").click())
    assert (shortcut["callback_id"], shortcut["message_ts"]) == ("takeover", root.ts)

    reply = await demo.post(text="the earlier card", thread_ts=root.ts)
    await demo.post(text=f"<{demo.slack.permalink(reply)}|its twin>")
    await tab.get_by_role("link", name="its twin").click()
    await expect(pane(tab, "Thread")).to_contain_text("the earlier card")


async def test_a_modal_shows_errors_and_keeps_its_input_through_stacking_and_updates(demo, tab):
    await demo.post(actions(button("Edit")))
    form = modal(
        field("Amount", "number_input", is_decimal_allowed=True, initial_value="40"),
        field("Tool", "static_select", options=[option("Refund")]),
        field("Notify", "checkboxes", options=[option("Team")]),
        actions(button("Help")),
    )
    opened = await demo.api.views_open(trigger_id=(await demo.heard(press(tab, "Edit")))["trigger_id"], view=form)
    dialog = tab.get_by_role("dialog", name="Edit")
    await dialog.get_by_label("Amount").fill("600")
    await dialog.get_by_label("Tool").select_option("Refund")
    await dialog.get_by_role("checkbox", name="Team").check()

    await demo.api.views_push(
        trigger_id=(await demo.heard(press(dialog, "Help")))["trigger_id"], view=modal(title="Tips")
    )
    await demo.api.views_update(view_id=opened["view"]["id"], view=form | {"submit": plain("Apply")})
    await press(tab.get_by_role("dialog", name="Tips"), "Back")

    demo.app.answer = {"response_action": "errors", "errors": {"amount": "Too much"}}
    values = (await demo.heard(press(dialog, "Apply")))["view"]["state"]["values"]
    assert values["amount"]["value"]["value"] == "600"
    assert values["tool"]["value"]["selected_option"] == option("Refund")
    assert values["notify"]["value"]["selected_options"] == [option("Team")]
    await expect(dialog.get_by_label("Amount")).to_have_accessible_description("Too much")
    demo.app.answer = None
    await press(dialog, "Apply")
    await expect(dialog).to_be_hidden()


async def test_on_a_phone_the_thread_fills_the_screen_and_no_answer_is_hidden_behind_it(demo, tab):
    await tab.set_viewport_size(PHONE)
    event = (await demo.heard(press(tab, "refund ORD-1")))["event"]
    labels = ("Approve refund", "Edit", "Reject", "Details")
    await demo.post(section("x" * 300), actions(*map(button, labels)), thread_ts=event["ts"])
    for control in (tab.get_by_role("button", name="Details"), tab.get_by_role("radio", name="Bob")):
        await expect(control).to_be_in_viewport(ratio=1)
    await expect(pane(tab, "Channel")).to_be_hidden()
    await demo.api.chat_postEphemeral(channel="COPS", user="UANN", text="You asked for this")
    await expect(tab.get_by_role("status")).to_contain_text("You asked for this")
    await press(tab, "Close thread")
    await expect(tab.get_by_role("button", name="1 reply")).to_be_visible()
