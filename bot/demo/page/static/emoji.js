// The emoji that operations chat tends to use. Any other name is shown as typed.

// prettier-ignore
const EMOJI = {
  white_check_mark: "✅", heavy_check_mark: "✔️", ballot_box_with_check: "☑️", x: "❌",
  heavy_multiplication_x: "✖️", warning: "⚠️", no_entry: "⛔", no_entry_sign: "🚫", octagonal_sign: "🛑",
  rotating_light: "🚨", question: "❓", grey_question: "❔", exclamation: "❗", information_source: "ℹ️",
  red_circle: "🔴", large_orange_circle: "🟠", large_yellow_circle: "🟡", large_green_circle: "🟢",
  large_blue_circle: "🔵", white_circle: "⚪", black_circle: "⚫", large_orange_diamond: "🔶",
  small_blue_diamond: "🔹", small_red_triangle: "🔺", hourglass: "⌛", hourglass_flowing_sand: "⏳",
  alarm_clock: "⏰", stopwatch: "⏱️", clock3: "🕒", calendar: "📆", lock: "🔒", unlock: "🔓", key: "🔑",
  shield: "🛡️", eyes: "👀", mag: "🔍", robot_face: "🤖", thinking_face: "🤔", thought_balloon: "💭",
  speech_balloon: "💬", bust_in_silhouette: "👤", busts_in_silhouette: "👥", raised_hand: "✋", hand: "✋",
  wave: "👋", "+1": "👍", thumbsup: "👍", "-1": "👎", tada: "🎉", fire: "🔥", zap: "⚡", snowflake: "❄️",
  ice_cube: "🧊", bulb: "💡", bell: "🔔", mega: "📣", envelope: "✉️", email: "📧", outbox_tray: "📤",
  memo: "📝", pencil2: "✏️", clipboard: "📋", receipt: "🧾", scroll: "📜", page_facing_up: "📄",
  pushpin: "📌", link: "🔗", package: "📦", moneybag: "💰", rocket: "🚀", gear: "⚙️", wrench: "🔧",
  hammer: "🔨", hammer_and_wrench: "🛠️", wastebasket: "🗑️", bar_chart: "📊",
  chart_with_upwards_trend: "📈", chart_with_downwards_trend: "📉", arrow_right: "➡️",
  arrow_forward: "▶️", double_vertical_bar: "⏸️", black_square_for_stop: "⏹️",
  leftwards_arrow_with_hook: "↩️", arrows_counterclockwise: "🔄", repeat: "🔁", heavy_minus_sign: "➖",
  heavy_plus_sign: "➕",
};

export const emoji = (name) => (Object.hasOwn(EMOJI, name) ? EMOJI[name] : `:${name}:`);
