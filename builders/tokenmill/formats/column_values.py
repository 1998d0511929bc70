"""Turn rows of kept columns into the Python values that users are shown."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pyarrow as pa


def python_rows(table: "pa.Table") -> list[dict[str, Any]]:
    """Return each row as a dict. A float32 keeps its digits: 0.65, and not 0.6499999761581421.

    So a value passes the same thresholds outside tokenmill as it does in `select`.
    """
    import pyarrow as pa  # a slow import

    for number, field in enumerate(table.schema):
        if (digits := _float32_as(field.type, pa.string())) != field.type:
            column = table.column(number).cast(digits).cast(_float32_as(field.type, pa.float64()))
            table = table.set_column(number, field.name, column)
    return list(table.to_pylist())


def _float32_as(kind: "pa.DataType", other: "pa.DataType") -> "pa.DataType":
    """Replace float32 with `other` at any depth of a type."""
    import pyarrow as pa

    if pa.types.is_list(kind):
        return pa.list_(kind.value_field.with_type(_float32_as(kind.value_type, other)))
    if pa.types.is_struct(kind):
        return pa.struct(field.with_type(_float32_as(field.type, other)) for field in kind)
    return other if kind == pa.float32() else kind
