"""Read people's files as `Documents`.

`data_files` says which files are data, `plan_units` cuts them into units of work, and
`read_documents` reads one unit. The documents do not depend on where the cuts fall.
"""

from tokenmill.documents.documents import Documents
from tokenmill.documents.filters import Filter
from tokenmill.documents.kinds import data_files
from tokenmill.documents.options import ReadOptions, ReadReport
from tokenmill.documents.prefetch import read_ahead
from tokenmill.documents.preview import id_field, mask_fields
from tokenmill.documents.reader import read_documents, read_lines
from tokenmill.documents.reading import EncodingError
from tokenmill.documents.units import UNIT_BYTES, Piece, PieceRun, plan_units
from tokenmill.documents.validation import split_by_hash

__all__ = [
    "UNIT_BYTES",
    "Documents",
    "EncodingError",
    "Filter",
    "Piece",
    "PieceRun",
    "ReadOptions",
    "ReadReport",
    "data_files",
    "id_field",
    "mask_fields",
    "plan_units",
    "read_ahead",
    "read_documents",
    "read_lines",
    "split_by_hash",
]
