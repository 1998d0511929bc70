from tokenmill.formats.zarr import METADATA_FILES as METADATA_FILES
