import pytest

from wellhead.cloud.model.config import BrokerAddress, Config
from wellhead.cloud.model.errors import RefusedError


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("alow_topics = []", "did you mean `allow_topics`"),
        ('allow_topics = "plant/"', "must be a list"),
        ('allow_topics = ["plant/#"]', "no wildcard"),
        ('allow_topics = ["wellhead/x"]', "reserved"),
        ("port = 70000", "from 0 to 65535"),
        ('broker = "http://x"', "looks like mqtt://"),
        ("format = 2", "upgrade Wellhead"),
        ("port = ", "Invalid value"),
    ],
)
def test_a_bad_setting_names_the_file_and_the_cause(text, cause):
    with pytest.raises(RefusedError, match=f"^wellhead.toml: .*{cause}"):
        Config.parse(text.encode(), "wellhead.toml")


@pytest.mark.parametrize(
    ("allowed", "parts", "cause"),
    [
        ((), ["live/", "device", ""], None),
        (("plant/",), ["plant/a"], None),
        ((), ["plant/a"], "--allow-topic plant/"),
        ((), ["live", "x", ""], "outside the allowed"),
        (("",), ["", "x", "/up"], "must start with fixed text"),
        (("well",), ["well", "x", "/down/a"], "must start with fixed text"),
        (("",), ["wellhead/down/a"], "reserved"),
    ],
)
def test_topics_are_judged_for_every_value_they_could_take(allowed, parts, cause):
    refusal = Config(allow_topics=allowed).topic_refusal(parts)
    assert cause in refusal if cause else refusal is None


@pytest.mark.parametrize("topic", ["other/a", "live/#", "live/a\0", "live/" + "x" * 70_000])
def test_finished_topics_are_judged_again(topic):
    assert Config().allows_topic("live/küche")
    assert not Config().allows_topic(topic)


def test_a_brokers_password_is_read_and_never_shown():
    address = BrokerAddress.parse("mqtts://me:s%40cret@[::1]")
    assert (address.username, address.password) == ("me", "s@cret")
    assert str(address) == "mqtts://[::1]:8883"
    assert "cret" not in repr(address)
