"""zarr arrays as `Tokens`. The `zarr` library is imported only when an array is found.

`metadata` says what is stored, `store` fetches, checks and decodes chunks, `decoded` keeps decoded
rows within a memory budget, and `array` serves tokens from them.
"""

METADATA_FILES = (".zarray", "zarr.json", ".zgroup")
