"""Scenario 36: an internal API is connected by configuration alone, and called without the model."""

from tests.test_cli import foureyes
from tests.wire import Wire, closed_port, private_ca, reply

TOKEN = "inventory-token-5d41402a"
CONFIG = """\
model: unused
connections:
  inventory: {url: "${INVENTORY_URL}", ca: ca.pem, headers: {Authorization: "Bearer ${INVENTORY_TOKEN}"}}
"""
TOOL = """\
name: get_hosts
description: The hosts of a site that are down.
risk_level: readonly
connection: inventory
endpoint: /sites/{site}/hosts
error_when: body.status != "ok"
select: "hosts[?down].name"
parameters:
  - {name: site, type: string, required: true}
"""
HOSTS = reply({"status": "ok", "hosts": [{"name": f"h{n}", "down": n == 9999, "os": "x" * 170} for n in range(10_000)]})


def inventory(request):
    if request.header("authorization") != [f"Bearer {TOKEN}"]:
        return reply(status=401)
    if request.target != "/sites/fra/hosts":
        return reply({"status": "error", "message": f"No such site for {TOKEN}"})
    return HOSTS


async def test_one_file_connects_an_api_with_a_private_ca_a_token_large_replies_and_errors_under_200(tmp_path):
    assert len(HOSTS) > 2_000_000
    (tmp_path / "tools.d").mkdir()
    (tmp_path / "tools.d/get_hosts.yaml").write_text(TOOL)
    (config := tmp_path / "foureyes.yaml").write_text(CONFIG)
    async with Wire(inventory, tls=private_ca(tmp_path)) as api:
        with closed_port() as nothing:
            env = {
                "INVENTORY_URL": api.url,
                "INVENTORY_TOKEN": TOKEN,
                "OPENAI_BASE_URL": nothing,
                "SLACK_API_URL": nothing,
            }
            (tmp_path / ".env").write_text("".join(f"{name}={value}\n" for name, value in env.items()))
            found = await foureyes("tools", "call", "get_hosts", "site=fra", "--config", config)
            missing = await foureyes("tools", "call", "get_hosts", "site=nowhere", "--config", config)
    assert (found.code, found.json) == (0, ["h9999"])
    assert (missing.code, missing.out) == (1, "")
    assert "No such site for [masked]" in missing.err
    assert not any(TOKEN.encode() in file.read_bytes() for file in tmp_path.glob("foureyes.db*"))
