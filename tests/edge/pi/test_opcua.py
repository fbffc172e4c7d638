"""asyncua's server."""

import asyncio

import pytest
from asyncua import sync, ua
from asyncua.crypto.cert_gen import setup_self_signed_certificate
from cryptography.x509.oid import ExtendedKeyUsageOID as Use

from tests.end_to_end.plant import free_port


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    server = sync.Server()
    server.url = f"opc.tcp://127.0.0.1:{free_port()}"
    server.set_endpoint(server.url)
    server.folder = folder = tmp_path_factory.mktemp("certificates")
    for name, use in [("server", Use.SERVER_AUTH), ("client", Use.CLIENT_AUTH)]:
        files = folder / f"{name}.pem", folder / f"{name}.der"
        asyncio.run(setup_self_signed_certificate(*files, f"urn:{name}", "localhost", [use], {}))
    server.set_application_uri("urn:server")
    server.tloop.post(server.aio_obj.load_certificate(folder / "server.der"))
    server.tloop.post(server.aio_obj.load_private_key(folder / "server.pem"))
    kinds = ua.SecurityPolicyType
    server.set_security_policy([kinds.NoSecurity, kinds.Basic256Sha256_SignAndEncrypt])
    server.level = server.nodes.objects.add_variable("ns=1;s=Level", "Level", 0.0)
    server.nodes.objects.add_variable("ns=1;i=7", "Flow", 230.1, ua.VariantType.Float)
    with server:
        yield server
        server.tloop.post(_end_orphans())


async def _end_orphans():
    """The server leaves running the sessions of connections that were cut."""
    for task in asyncio.all_tasks():
        if task.get_coro().__name__ in ("_timeout_loop", "_subscription_loop"):
            task.cancel()
    await asyncio.sleep(0)


def table(server, more):
    fields = 'fields.level = "ns=1;s=Level"\nfields.flow = "ns=1;i=7"\n'
    return f'[streams.s]\ndriver = "opcua"\nurl = "{server.url}"\n{fields}{more}'


def test_polling_and_a_node_that_is_not_there(site, server):
    server.level.write_value(1.5)
    site.start(table(server, 'rate = 20\nfields.typo = "ns=1;s=Levle"'))
    assert site.records(2) == [{"level": 1.5, "flow": 230.1, "typo": None}] * 2
    site.until(lambda: site.fault() == "`typo` is BadNodeIdUnknown")


def test_each_change_arrives_and_a_bad_status_is_null(site, server):
    server.level.write_value(0.0)
    site.start(table(server, ""))
    site.records(1)
    server.level.write_value(1.0)
    site.records(2)
    for level in (2.0, 3.0):
        server.level.write_value(level)
    server.level.write_value(ua.DataValue(4.0, ua.StatusCode(ua.StatusCodes.BadSensorFailure)))
    assert [record["level"] for record in site.records(5)] == [0, 1, 2, 3, None]


def test_encryption_holds_the_server_to_its_certificate(site, server):
    def secured(trusted):
        return table(
            server,
            f'security = "Basic256Sha256"\napplication_uri = "urn:client"\n'
            f'certificate = "{server.folder}/client.der"\n'
            f'private_key = "{server.folder}/client.pem"\n'
            f'server_certificate = "{server.folder}/{trusted}.der"',
        )

    site.start(secured("client"))
    site.until(site.fault)
    site.close()
    assert not site.results
    site.heartbeat = None
    site.start(secured("server"))
    assert site.records(1)[0]["flow"] == 230.1


def test_a_lost_connection_is_reported_and_made_again(site, server):
    server.level.write_value(0.0)
    site.start(table(server, ""))
    site.records(1)
    for client in list(server.aio_obj.bserver.clients):
        server.tloop.loop.call_soon_threadsafe(client.transport.abort)
    site.until(lambda: len(site.results) > 1 and site.gaps)
    assert any("the driver of s failed" in line for line in site.said)


def test_a_subscription_to_a_server_that_has_stopped_running_is_a_fault(site, server):
    state = server.get_node(ua.ObjectIds.Server_ServerStatus_State)
    site.start(table(server, ""))
    site.records(1)
    state.write_value(ua.ServerState.Suspended, ua.VariantType.Int32)
    try:
        site.until(lambda: "Suspended" in site.fault())
    finally:
        state.write_value(ua.ServerState.Running, ua.VariantType.Int32)
    site.until(lambda: not site.fault())
