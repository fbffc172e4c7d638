"""Opening the aggregator that a data folder holds, with or without a network."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial

from wellhead.cloud.aggregator.core import Aggregator
from wellhead.cloud.aggregator.deployment import Compiler
from wellhead.cloud.aggregator.recovery import Disk
from wellhead.cloud.language import compile_policy, plugins
from wellhead.cloud.model.config import Config
from wellhead.cloud.model.errors import RefusedError
from wellhead.cloud.storage.folder import DataFolder
from wellhead.cloud.storage.log import FileLog
from wellhead.cloud.storage.store import SqliteStore


@contextmanager
def open_aggregator(
    folder: DataFolder, config: Config
) -> Iterator[tuple[Aggregator, FileLog, SqliteStore]]:
    """The caller must hold the folder."""
    compiler = _compiler(config)
    root_key = folder.root_key()
    with closing(SqliteStore(folder.store)) as store, closing(FileLog(folder.log)) as log:
        yield Disk(log, store).recover(config, compiler, root_key), log, store


def _compiler(config: Config) -> Compiler:
    try:
        return partial(compile_policy, plugins=plugins.load(config.plugins))
    except plugins.PluginError as error:
        raise RefusedError(error) from None
