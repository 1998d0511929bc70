from tokenmill.formats.zarr.blocks import BUDGET as BUDGET
from tokenmill.formats.zarr.blocks import shared as shared
