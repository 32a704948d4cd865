"""A file's format: by its content, or by its extension where the content has no signature."""

import os
import re
import stat
from enum import Enum, auto

from ferrule.errors import InputError
from ferrule.tables.location import Location
from ferrule.tables.parts import NoRowsError


class Format(Enum):
    PARQUET = auto()
    ARROW = auto()
    NPY = auto()
    NPZ = auto()
    SAFETENSORS = auto()
    HDF5 = auto()
    VECS = auto()
    BIN = auto()
    CSV = auto()
    JSON = auto()


EXTENSIONS = {
    suffix: kind
    for kind, suffixes in {
        Format.PARQUET: ".parquet .parq .pq",
        Format.ARROW: ".arrow .arrows .feather .ipc",
        Format.NPY: ".npy",
        Format.NPZ: ".npz",
        Format.SAFETENSORS: ".safetensors",
        Format.HDF5: ".h5 .hdf5 .hdf",
        Format.VECS: ".fvecs .ivecs .bvecs",
        Format.BIN: ".fbin .ibin .u8bin .i8bin .f16bin",
        Format.CSV: ".csv .tsv .tab .txt .vec",
        Format.JSON: ".json .jsonl .ndjson",
    }.items()
    for suffix in suffixes.split()
}

_SIGNATURES = {
    b"PAR1\x15": Format.PARQUET,
    b"ARROW1\0\0": Format.ARROW,
    b"\xff\xff\xff\xff": Format.ARROW,  # A stream.
    b"FEA1\0": Format.ARROW,
    b"\x93NUMPY": Format.NPY,
    b"\x89HDF\r\n\x1a\n": Format.HDF5,
}

_REFUSED = {
    b"PK\x03\x04": "a zip archive, such as .xlsx or .pt. Save it as Parquet, .npy or CSV",
    b"\xd0\xcf\x11\xe0": "an old Excel workbook. Save it as CSV",
    b"SQLite format 3": "an SQLite database. Pass the result of a query instead",
    b"\x80\x04\x95": "a pickle, which could run code when read. Save it as Parquet or .npy",
    b"\x80\x05\x95": "a pickle, which could run code when read. Save it as Parquet or .npy",
    b"\x89FERRULE": "a saved index. Open it with `ferrule index search` or ferrule.load",
    b"version https://git-lfs": "a Git LFS pointer, not the data. Fetch it with `git lfs pull`",
}

COMMENTS = r"(?:\s++|(?://|#|```)[^\r\n]*+)*+"
_JSON_START = r'(?:\[\s*)?(?:\{\s*"|\[\s*(?:-?[0-9][0-9.eE+-]*|null|NaN)\s*[,\]])'
_NAMED_JSON_START = r"(?:[\[{]|null\b)"
_FLAT_VECTOR = r'(?:\[[^\[\]{\n]*+\]|\{[^\[\]{}"\n]*+\})'
_CELL_AFTER = r"(?:\t++|[;|]) *+\S|,(?!null|NaN)\w"
_CELL_BEFORE = r"[^\s:,\[\]}] *+\t[\t ]*+[\[{]"  # JSON has tabs only after its punctuation.
# Whether a line holds a vector and another cell, and so is neither JSON nor one bare vector.
vector_beside_cell = re.compile(rf"(?m)^\t*+{_FLAT_VECTOR}(?:{_CELL_AFTER})|{_CELL_BEFORE}").search
_CONTROL = r"[\x00-\x08\x0e-\x19\x1c-\x1f]"


def extension(file: Location) -> str:
    """In lower case, and without that of a compression."""
    stem, suffix = os.path.splitext(file.basename.lower())
    return os.path.splitext(stem)[1] if suffix in (".gz", ".bz2", ".xz") else suffix


def detect(file: Location, encoding: str | None = None) -> Format:
    name = file.name
    if file.is_local and not stat.S_ISREG(os.stat(file.path).st_mode):
        raise InputError(f"{name} is a pipe or a device. Save its content to a file first.")
    head = file.read(512)
    if not head:
        # Spark writes empty text files for empty partitions, but no empty file of another format.
        textual = EXTENSIONS.get(extension(file)) in (Format.CSV, Format.JSON)
        error = NoRowsError if textual else InputError
        raise error(f"{name} is empty (0 bytes). Copy or write it again.")
    for signature, kind in _SIGNATURES.items():
        if head.startswith(signature):
            return kind
    claimed = EXTENSIONS.get(file.suffix)
    # These begin with small binary numbers, which can pass for any short signature.
    if claimed in (Format.VECS, Format.BIN) and (b"\0" in head[:8] or len(head) < 8):
        return claimed
    if head[4:9] == b"\0\0\0\0{":  # The length of a JSON header, and then that.
        return Format.SAFETENSORS
    if head.startswith(b"PK") and (claimed is Format.NPZ or b".npy" in head[30:]):
        return Format.NPZ
    for signature, what in _REFUSED.items():
        if head.startswith(signature):
            raise InputError(f"{name} is {what}.")
    if (text := _peek(file, encoding)) is not None:
        named_json = EXTENSIONS.get(extension(file)) is Format.JSON
        start = _NAMED_JSON_START if named_json else _JSON_START
        is_json = re.match(COMMENTS + start, text) and (named_json or not vector_beside_cell(text))
        return Format.JSON if is_json else Format.CSV
    if claimed is not None and claimed not in (Format.CSV, Format.JSON):
        return claimed  # Its reader says best what is wrong with it.
    raise InputError(
        f"{name} is not in a format that ferrule reads: Parquet, Arrow, .npy, .npz, .safetensors, "
        "HDF5, .fvecs, .fbin and their kin (all uncompressed), or CSV and JSON. Unpack or convert "
        "it, or give it the extension of its format."
    )


def _peek(file: Location, encoding: str | None) -> str | None:
    """The beginning of a text file; None if the file is not text."""
    from ferrule.tables.files.text import Text

    try:
        text = next(Text(file, encoding, quiet=True).pieces(), "")
    except UnicodeError:
        return None
    head = text[:4096]
    return None if len(re.findall(_CONTROL, head)) > len(head) // 50 + 1 else text
