"""A J1939 DBC on python-can's virtual bus, and CAN messages that stop coming."""

import pytest

from tests.edge.pi.test_vehicle import bus, send  # noqa: F401
from wellhead.edge.pi.drivers import can as driver

# EEC1 is a broadcast (PDU2), and TSC1 has a destination (PDU1). 0xFE stands for any address.
DBC = f"""VERSION ""
BU_: ECU
BO_ {0x8CF004FE} EEC1: 8 ECU
 SG_ mode : 0|4@1+ (1,0) [0|15] "" ECU
 SG_ brake : 4|2@1+ (1,0) [0|3] "" ECU
 SG_ side : 6|2@1+ (1,0) [0|3] "" ECU
 SG_ torque : 16|8@1+ (1,-125) [-125|125] "%" ECU
 SG_ rpm : 24|16@1+ (0.125,0) [0|8031.875] "rpm" ECU
BO_ {0x8C00FEFE} TSC1: 8 ECU
 SG_ asked : 8|16@1+ (0.125,0) [0|8031.875] "rpm" ECU
BA_DEF_ "ProtocolType" STRING ;
BA_DEF_DEF_ "ProtocolType" "";
BA_ "ProtocolType" "J1939";
VAL_ {0x8CF004FE} side 2 "Left" 3 "Not available" ;
"""
MARKED = DBC.replace('"J1939";', '"";') + (
    'BA_DEF_ BO_ "VFrameFormat" ENUM "StandardCAN","ExtendedCAN","reserved","J1939PG";\n'
    'BA_DEF_DEF_ "VFrameFormat" "J1939PG";\n'
)
RUNNING = bytes.fromhex("9100AF401FFFFFFF")


@pytest.fixture
def listen(site, bus):  # noqa: F811
    def start(more, dbc=DBC):
        (site.folder / "a.dbc").write_text(dbc)
        site.start(bus.table + f'driver = "can"\ndbc = "a.dbc"\n{more}')
        site.until(lambda: len(bus.channel) == 2)
        return lambda number, data=RUNNING: send(bus, number, data, extended=True)

    return start


@pytest.mark.parametrize("dbc", [DBC, MARKED], ids=["file", "message"])
def test_any_sender_and_priority_match_and_what_is_no_value_is_null(site, listen, dbc):
    say = listen('message = "EEC1"', dbc)
    say(0x0CF00400)
    say(0x0CF00300)  # another group
    say(0x0DF00400)  # another data page
    for data in ("FFFFFFFFFFFFFFFF", "EEFFFE00FEFFFFFF", "0D00FAFFFAFFFFFF"):
        say(0x18F00401, bytes.fromhex(data))
    assert [list(record.values()) for record in site.records(4)] == [
        [1, 1, 2, 50, 1000],
        [None] * 5,
        [None] * 5,
        [13, 0, 0, 125, 8031.875],
    ]


def test_a_destination_is_no_part_of_the_group_and_a_source_can_be_chosen(site, listen):
    say = listen('message = "TSC1"\nsource = 3')
    for number, rpm in ((0x0C000003, 1), (0x0C00000B, 2), (0x0C010003, 3), (0x18000F03, 4)):
        say(number, bytes([0, 8 * rpm, 0, 0, 0, 0, 0, 0]))
    assert site.records(2) == [{"asked": 1}, {"asked": 4}]


def rpms(say, *frames):
    for address, rpm in frames:
        say(0x0CF00400 | address, bytes([0, 0, 0, 8 * rpm, 0, 0, 0, 0]))


def test_two_senders_are_a_fault_from_the_first_mixed_frame(site, listen):
    say = listen('message = "EEC1"')
    rpms(say, (0, 1), (1, 2), (0, 3), (1, 4), (1, 5))
    site.until(lambda: "EEC1 comes from 0x00 and 0x01; choose one with `source`" in site.fault())
    assert [record["rpm"] for record in site.records(2)] == [1, 2]
    assert site.device.agent.sampler.health["s"].since_us <= site.results[1][1] + 1000


def test_the_address_in_the_dbc_settles_which_sender_is_meant(site, listen):
    say = listen('message = "EEC1"', DBC.replace(str(0x8CF004FE), str(0x8CF00401)))
    rpms(say, (1, 1), (0, 2), (1, 3), (0, 4), (0, 5), (1, 6))
    assert [record["rpm"] for record in site.records(3)] == [1, 3, 6] and not site.fault()


def test_frames_of_which_none_matches_are_a_fault_until_one_does(site, listen, monkeypatch):
    monkeypatch.setattr(driver, "_FIRST_MATCH_US", 50_000)
    say = listen('message = "EEC1"\nj1939 = false')
    site.until(lambda: say(0x0CF00400) or "none is EEC1" in site.fault())
    assert "0xCF00400" in site.fault() and not site.results
    site.until(lambda: say(0x0CF004FE) or (site.results and not site.fault()))


def test_a_message_that_stops_is_a_fault_from_its_last_frame(site, listen):
    say = listen('message = ["EEC1", "TSC1"]\ntimeout = "300ms"')
    stream = site.device.agent.sampler.drivers["s"]
    say(0x0C000003)
    site.records(1)
    site.until(lambda: say(0x0CF00400) or ("TSC1" in site.fault() and "rpm" in stream.sound))
    assert "asked" not in stream.sound
    assert stream.fault_since_us == pytest.approx(site.results[0][1], abs=100_000)
    site.until(lambda: say(0x0CF00400) or say(0x0C000003) or not site.fault())
