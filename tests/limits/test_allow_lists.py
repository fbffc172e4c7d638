"""Redirects and values cannot lead a request to a host that is not listed. Both hosts are mocks."""

from contextlib import closing, suppress

import pytest

from tests.cloud.connectors.rig import Web
from tests.cloud.connectors.test_http import call, get
from wellhead.cloud.aggregator.outside import reach
from wellhead.cloud.aggregator.outside.errors import SourceError


@pytest.fixture(scope="module")
def hosts():
    with closing(Web()) as listed, closing(Web()) as unlisted:
        yield listed, unlisted


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
def test_a_redirect_however_it_is_spelt(hosts, status):
    listed, unlisted = hosts
    for start in "http://", "//", "HTTP://", f"http://{listed.host}@":
        listed.answer = lambda _, to=f"{start}{unlisted.host}/": (status, b"", {"Location": to})
        with pytest.raises(SourceError, match="redirected"):
            get(listed)
    assert not unlisted.requests


def test_a_value_stays_at_its_host_and_in_its_place(hosts):
    listed, unlisted = hosts
    listed.answer = lambda _: b"{}"
    listed.requests.clear()
    parts = reach.url_parts(listed.url + "/open/{v}")
    starts = "@", "//", "\\\\", "../../", "%2e%2e/", "?", "#", "http://", " HTTP/1.1\r\nHost: "

    async def story(http):
        for start in starts:
            with suppress(SourceError):
                await http.get(reach.fill(parts, {"v": start + unlisted.host}))

    call(listed, story)
    assert not unlisted.requests
    assert [request.path.rpartition("/")[0] for request in listed.requests] == ["/open"] * len(
        starts
    )
