"""The HTTP client against real servers on loopback."""

import asyncio
import gzip
import zlib

import pytest

from wellhead.cloud.aggregator.outside.errors import SourceError
from wellhead.cloud.connectors.http import Http, retry_after_s
from wellhead.cloud.model.config import Config, Host


def call(web, story, also=(), **settings):
    async def run():
        http = Http(Config(allow_hosts=also, hosts={web.host: Host(**{"rate": 1000} | settings)}))
        try:
            return await story(http)
        finally:
            await http.close()

    return asyncio.run(run())


def get(web, path="/", **settings):
    return call(web, lambda http: http.get(web.url + path), **settings)


def get_all(web, paths, **settings):
    return call(web, lambda h: asyncio.gather(*(h.get(web.url + p) for p in paths)), **settings)


def test_many_waiters_share_one_request(web):
    web.answer = lambda request: b"x"
    assert get_all(web, ["/same"] * 50) == [b"x"] * 50
    assert len(web.requests) == 1


def test_a_host_is_called_no_faster_than_its_rate(web):
    async def story(http):
        began_s = asyncio.get_running_loop().time()
        await asyncio.gather(*(http.get(f"{web.url}/{n}") for n in range(6)))
        return began_s

    began_s = call(web, story, rate=20)
    arrivals = sorted(request.at_s for request in web.requests)
    assert len(arrivals) == 6
    assert all(at_s >= began_s + n * 0.049 for n, at_s in enumerate(arrivals))


def test_a_stalled_host_holds_only_its_own_connections(web, other_web):
    web.answer = lambda request: web.hang(b"late")

    async def story(http):
        slow = asyncio.gather(*(http.get(f"{web.url}/{n}") for n in range(10)))
        while len(web.requests) < 3:
            await asyncio.sleep(0.01)
        for n in range(3):
            await http.get(f"{other_web.url}/{n}")
        held = len(web.requests)
        web.released.set()
        return held, await slow

    assert call(web, story, (other_web.host,), connections=3) == (3, [b"late"] * 10)


def test_a_timeout_names_the_host(web):
    web.answer = lambda request: web.hang()
    with pytest.raises(SourceError, match=f"{web.host} did not answer in 0.1 s"):
        get(web, timeout_s=0.1)


def test_retry_after_holds_back_every_request_to_that_host(web):
    web.answer = lambda r: {"/soon": (429, b"", {"Retry-After": 1}), "/next": b"ok"}.get(
        r.path, (503, b"", {"Retry-After": 600})
    )

    async def story(http):
        for path, cause in ("/soon", "429"), ("/late", "503"), ("/next", "asked for no requests"):
            with pytest.raises(SourceError, match=cause) as caught:
                await http.get(web.url + path)
        return caught.value.retry_after_s

    assert 500 < call(web, story) <= 600
    first, second = web.requests
    assert second.at_s - first.at_s >= 1


@pytest.mark.parametrize(
    ("header", "seconds"),
    [("7", 7), ("Thu, 01 Jan 1970 00:01:40 GMT", 90), ("-1", 0), ("soon", 0), ("9" * 400, 86_400)],
    ids=lambda value: str(value)[:8],
)
def test_retry_after_is_seconds_or_a_date(header, seconds):
    assert retry_after_s(header, 10) == seconds


@pytest.mark.parametrize(
    ("encoding", "pack"),
    [
        ("identity", bytes),
        ("gzip", gzip.compress),
        ("deflate", zlib.compress),
        ("deflate", lambda data: zlib.compress(data, wbits=-15)),
    ],
)
def test_the_cap_holds_also_after_decompression(web, encoding, pack):
    web.answer = lambda r: (200, pack(b"a" * int(r.path[1:])), {"Content-Encoding": encoding})
    assert get(web, "/5000", max_bytes=5000) == b"a" * 5000
    with pytest.raises(SourceError, match="over 5,000 bytes"):
        get(web, "/5001", max_bytes=5000)


@pytest.mark.parametrize(
    "answer",
    [
        (200, gzip.compress(b"a,b\n1,2\n", mtime=0)[:-9], {"Content-Encoding": "gzip"}),
        (200, b"a,b\n", {"Content-Length": 99}),
    ],
)
def test_a_reply_that_is_cut_short_is_a_failure(web, answer):
    web.answer = lambda request: answer
    with pytest.raises(SourceError, match=r"damaged|no reply"):
        get(web)


def test_each_redirect_is_checked_and_secrets_stay_with_their_host(web, other_web):
    places = {"/a": "/b", "/b": f"{other_web.url}/c", "/loop": "/loop"}
    web.answer = lambda r: (302, b"", {"Location": places[r.path.partition("?")[0]]})
    secrets = {"headers": {"X-Token": "hush"}, "query": {"key": "s&cret"}}
    with pytest.raises(SourceError, match=f"redirected, but .* --allow-host {other_web.host}"):
        get(web, "/a", **secrets)
    assert not other_web.requests
    assert [(r.path, r.headers["X-Token"]) for r in web.requests] == [
        ("/a?key=s%26cret", "hush"),
        ("/b?key=s%26cret", "hush"),
    ]
    get(web, "/a", also=(other_web.host,), **secrets)
    assert [(r.path, r.headers["X-Token"]) for r in other_web.requests] == [("/c", None)]
    with pytest.raises(SourceError, match="more than 5 redirects"):
        get(web, "/loop")


def test_an_error_quotes_the_server_but_no_secret(web):
    web.answer = lambda r: (401, f"bad {r.path} {r.headers['Authorization'][7:]}".encode())
    with pytest.raises(SourceError) as caught:
        get(web, headers={"Authorization": "Bearer hush"}, query={"key": "s&cret"})
    assert str(caught.value) == f"{web.host} answered HTTP 401: bad /?key=… …"
