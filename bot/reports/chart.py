"""A digest's chart as an image, for workspaces that cannot draw Slack's own."""

from io import BytesIO

from memory.schema import Json

SERIES = {"requests": ("Requests", "#8a97a6"), "changes": ("Changes made", "#0f7b6c")}


def title(chart: Json) -> str:
    return "Each day" if chart["days"] == 1 else f"Every {chart['days']} days"


def png(chart: Json) -> bytes:
    from PIL import Image, ImageDraw, ImageFont

    width, height, top, floor, margin = 1200, 600, 130, 530, 30
    image = Image.new("RGB", (width, height), "white")
    draw, slot = ImageDraw.Draw(image), (width - 2 * margin) / len(chart["labels"])
    large, small = ImageFont.load_default(32), ImageFont.load_default(min(28, slot / 5))
    highest, bar = max(1, *(value for key in SERIES for value in chart[key])), min(70, slot * 0.4)
    draw.text((margin, 40), title(chart), "#1d2733", large, "lm")
    for index, (key, (name, colour)) in enumerate(SERIES.items()):
        left = 660 + index * 230
        draw.rectangle((left, 28, left + 24, 52), colour)
        draw.text((left + 34, 40), name, "#1d2733", large, "lm")
        for day, value in enumerate(chart[key]):
            x, y = margin + (day + 0.5) * slot + (index - 1) * bar, floor - (floor - top) * value / highest
            draw.rectangle((x, y, x + bar - 3, floor), colour)
            draw.text((x + bar / 2, y - 6), f"{value:,}", "#1d2733", small, "mb")
    for day, label in enumerate(chart["labels"]):
        draw.text((margin + (day + 0.5) * slot, floor + 16), label, "#1d2733", small, "ma")
    image.save(file := BytesIO(), "PNG")
    return file.getvalue()
