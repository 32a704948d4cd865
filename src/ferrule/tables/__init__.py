"""Files and frames as batches of vectors, and results as files. Host only."""

from ferrule.tables.buffers import from_numpy, take
from ferrule.tables.location import Location
from ferrule.tables.opening import open_source
from ferrule.tables.source import Batch, Source
from ferrule.tables.spec import Vectors, vectors
from ferrule.tables.writers import Outputs, Writer, open_writer

__all__ = [
    "Batch",
    "Location",
    "Outputs",
    "Source",
    "Vectors",
    "Writer",
    "from_numpy",
    "open_source",
    "open_writer",
    "take",
    "vectors",
]
