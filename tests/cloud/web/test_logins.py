"""A browser at the Mosquitto of `serve --listen`, with the API on an address that needs TLS."""

from contextlib import closing

import pytest
from playwright.sync_api import expect

from tests.cloud.operations.visitor import Visitor
from tests.cloud.web.floor import TABLET, Floor, card, press
from tests.end_to_end.plant import free_port, until

TICK = '[streams.tick]\ndriver = "counter"\nrate = 20\n'


@pytest.fixture(scope="module")
def floor(tmp_path_factory, mosquitto):
    with closing(Floor(tmp_path_factory.mktemp("floor"))) as opened:
        options = "--listen", f"127.0.0.1:{free_port()}", "--allow-topic", "plant/"
        opened.serve(*options, host="127.0.0.2")
        opened.agent("pi", TICK)
        opened.push("p", 'detail = tick |> publish "live/{device}"')
        yield opened
        assert "Traceback" not in opened.output("serve")


def watch(visitors, role, **options):
    tablet = visitors.open("/more", role, TABLET, **options)
    press(tablet, "Read from the broker")
    tablet.evaluate("location.hash = '#/machine/pi'")
    return tablet


def test_the_websocket_has_the_authoritys_certificate(floor, visitors):
    login = floor.get("broker/viewer")
    assert login["url"].startswith("wss://127.0.0.2:")
    assert Visitor(login | {"ca": (floor.folder.path / "broker/ca.crt").read_text()}).is_in
    expect(card(watch(visitors, "tune"), "detail")).to_contain_text("trust its certificate?")


def test_detail_comes_straight_until_the_token_is_revoked(floor, visitors):
    tablet, closed = watch(visitors, "view", ignore_https_errors=True), []
    detail = card(tablet, "detail")
    expect(detail.locator(".badge")).to_contain_text("live")
    expect(detail).to_contain_text("Read straight from the broker")

    # The app would hang up by itself. This connection stands for a page that does not.
    with tablet.expect_response("**/broker/viewer") as asked:
        tablet.reload()
    tablet.expose_function("closedByBroker", lambda: closed.append(True))
    tablet.evaluate(
        """async ({url, username, password}) => {
            const {connectAsync} = await import("./app/vendor/mqtt.js");
            const options = {username, password, reconnectPeriod: 0, timerVariant: "native"};
            (await connectAsync(url, options)).on("close", () => closedByBroker());
        }""",
        asked.value.json(),
    )
    assert not closed
    floor.call("DELETE", "tokens/view-1")
    until(lambda: tablet.evaluate("true") and closed, "the broker to hang up")


def test_a_topic_that_the_login_may_not_read_comes_through_the_aggregator(floor, visitors):
    floor.push("p", 'detail = tick |> publish "plant/{device}"')
    detail = card(watch(visitors, "operate", ignore_https_errors=True), "detail")
    expect(detail.locator(".badge")).to_contain_text("live")
    expect(detail).to_contain_text("Read through the aggregator")
