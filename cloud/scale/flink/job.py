"""The Flink job: one for all policies, which come to it through the log like their events.

    flink run --detached --pyModule wellhead.cloud.scale.flink.job FOLDER [AGGREGATOR TO SKIP]...

with the database in WELLHEAD_STORE. `wellhead cluster submit` runs that.
"""

import os
import secrets
import sys

from pyflink.common import Configuration, Duration, Types, WatermarkStrategy
from pyflink.datastream import StreamExecutionEnvironment
from pyflink.datastream.connectors.file_system import FileSource, StreamFormat

from wellhead.cloud.runtime.cutting import HOPS
from wellhead.cloud.runtime.shuffle import BUCKETS
from wellhead.cloud.scale.flink.folder import SharedFolder
from wellhead.cloud.scale.flink.operators import RECORD, Clock, Hop, Sequence

_LOOK_MS = 250
# Each Python operator holds the watermark back for up to a bundle's time.
_SETTINGS = {"python.fn-execution.bundle.time": "100", "pipeline.auto-watermark-interval": "100ms"}


def main(path: str, *without: str) -> None:
    folder, store, run = SharedFolder(path), os.environ["WELLHEAD_STORE"], secrets.token_hex(8)
    firsts = {name: min(found) for name in folder.aggregators() if (found := folder.segments(name))}
    settings = Configuration()
    for name, value in _SETTINGS.items():
        settings.set_string(name, value)
    flink = StreamExecutionEnvironment.get_execution_environment(settings)
    parallelism = flink.get_parallelism()
    flink.set_parallelism(1)  # up to the buckets it passes batches on, and keeps them in order
    flink.set_max_parallelism(8 * BUCKETS)
    files = FileSource.for_record_stream_format(StreamFormat.text_line_format(), str(folder.log))
    source = files.monitor_continuously(Duration.of_millis(_LOOK_MS)).build()
    # The source remembers every file's name for ever. Each run therefore has a new one, which reads
    # what is still in the folder, and the sequencer skips what it has had.
    lines = flink.from_source(source, WatermarkStrategy.no_watermarks(), "Committed logs")
    stream = (
        lines.uid(f"logs-{run}")
        .key_by(lambda line: 0, Types.INT())
        .process(Sequence(str(folder.path), run, firsts, list(without)), RECORD)
        .uid("sequencer")
        .name("In order")
    )
    clock = WatermarkStrategy.for_monotonous_timestamps().with_timestamp_assigner(Clock())
    stream = stream.assign_timestamps_and_watermarks(clock)
    for hop in range(HOPS):
        keyed = stream.key_by(lambda record: record[0], Types.STRING())
        stream = keyed.process(Hop(hop, str(folder.path), store), RECORD)
        stream = stream.uid(f"hop-{hop}").name(f"Hop {hop + 1}").set_parallelism(parallelism)
    flink.execute_async(folder.job_name)


if __name__ == "__main__":
    main(*sys.argv[1:])
