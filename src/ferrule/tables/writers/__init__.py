"""Results as files, which appear whole or not at all."""

from ferrule.tables.writers.outputs import Outputs
from ferrule.tables.writers.writer import Writer, open_writer

__all__ = ["Outputs", "Writer", "open_writer"]
