"""A client of the test's own broker."""

import ssl
from urllib.parse import urlsplit

import paho.mqtt.client as mqtt

from tests.end_to_end.plant import until


class Visitor:
    """An MQTT client with a device's login, or the viewer's."""

    def __init__(self, login, *filters, client_id="", will=None):
        url = urlsplit(login.get("broker") or login["url"])
        transport = "websockets" if url.scheme in ("ws", "wss") else "tcp"
        client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2, client_id, transport=transport)
        self.client, self.heard, self.replies, self.is_cut_off = client, [], [], False
        if login["username"]:
            client.username_pw_set(login["username"], login["password"])
        if url.scheme in ("mqtts", "wss"):
            context = ssl.create_default_context(cadata=login["ca"])
            context.verify_flags |= ssl.VERIFY_X509_STRICT
            client.tls_set_context(context)
        if will:
            client.will_set(*will)
        client.on_connect = lambda _, __, flags, reason, ___: self.replies.append(reason)
        client.on_subscribe = lambda *_: self.replies.append("subscribed")
        client.on_message = lambda _, __, m: self.heard.append((m.topic, m.payload))
        client.on_disconnect = lambda *_: setattr(self, "is_cut_off", True)
        client.connect(url.hostname, url.port)
        self.wait(lambda: self.replies, "the broker's reply")
        self.is_in = not self.replies[0].is_failure
        if filters:
            client.subscribe([(each, 0) for each in filters])
            self.wait(lambda: "subscribed" in self.replies, "the subscription")

    def wait(self, condition, what):
        return until(lambda: [self.client.loop(0) for _ in range(50)] and condition(), what)

    def say(self, *names, payload=b"test", qos=1, retain=False):
        for topic in names:
            sent = self.client.publish(topic, payload, qos, retain)
            self.wait(sent.is_published, "the acknowledgement")

    def tests_heard(self):
        return [topic for topic, payload in self.heard if payload == b"test"]
