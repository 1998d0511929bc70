"""The ctypes batch that nnue-pytorch trainers expect, in our layout or in the trainer's own.

Fields are filled by name. The arrays of one C type lie end to end in the order of their fields,
since newer trainers copy each such block in one piece. Python owns the memory: it is freed when the
last pointer, structure, array or tensor that refers to it is gone.
"""

import ctypes
from typing import Any

import numpy as np

from tokenmill.documents.documents import Documents
from tokenmill.errors import UsageError
from tokenmill.sparse.positions import pad, targets_of, widest

_Ints = ctypes.POINTER(ctypes.c_int)
_Floats = ctypes.POINTER(ctypes.c_float)

_WIDTHS = ("num_active_white_features", "num_active_black_features", "max_active_features")
_NUMBERS = ("num_inputs", "size", *_WIDTHS)
_MATRICES = ("white", "black", "white_values", "black_values")
# Trainers that derive the buckets from `piece_count` get bucket 0 from a count of 1.
_CONSTANTS = {
    "is_white": 1,
    "outcome": 0,
    "psqt_indices": 0,
    "layer_stack_indices": 0,
    "piece_count": 1,
}
_ARRAYS = (*_MATRICES, "score", *_CONSTANTS)
_INDEX_TYPES = (ctypes.c_int32, ctypes.c_int64)
_VALUE_TYPES = (ctypes.c_float, ctypes.c_double)
_ELEMENTS = {"white": _INDEX_TYPES, "black": _INDEX_TYPES, "score": _VALUE_TYPES}


class SparseBatch(ctypes.Structure):
    """A batch, laid out as nnue-pytorch did from September 2025 to June 2026."""

    _fields_ = (
        ("num_inputs", ctypes.c_int),
        ("size", ctypes.c_int),
        ("is_white", _Floats),
        ("outcome", _Floats),
        ("score", _Floats),
        ("num_active_white_features", ctypes.c_int),
        ("num_active_black_features", ctypes.c_int),
        ("max_active_features", ctypes.c_int),
        ("white", _Ints),
        ("black", _Ints),
        ("white_values", _Floats),
        ("black_values", _Floats),
        ("psqt_indices", _Ints),
        ("layer_stack_indices", _Ints),
    )

    def get_tensors(self, device: Any) -> tuple[Any, ...]:
        """Copy the batch to `device` as the ten tensors that nnue-pytorch's models take.

        They are: us, them, white indices, white values, black indices, black values, outcome,
        score, psqt indices and layer stack indices.
        """
        import torch

        to_cuda = torch.device(device).type == "cuda"

        def move(pointer: Any, *shape: int) -> Any:
            tensor = torch.from_numpy(np.ctypeslib.as_array(pointer, (self.size, *shape)))
            if to_cuda:
                return tensor.pin_memory().to(device, non_blocking=True)
            return tensor.to(device, copy=True)

        us, width = move(self.is_white, 1), self.max_active_features
        return (
            us,
            1.0 - us,
            move(self.white, width),
            move(self.white_values, width),
            move(self.black, width),
            move(self.black_values, width),
            move(self.outcome, 1),
            move(self.score, 1),
            move(self.psqt_indices).long(),
            move(self.layer_stack_indices).long(),
        )


def _release_views(batch: Any) -> None:
    # `ctypes.cast`, which numpy's `as_array` calls, makes a pointer refer to itself. Undoing that
    # frees a batch with its last user, rather than at the next full garbage collection.
    for name in _ARRAYS:
        if pointer := vars(batch).get(name):
            pointer._objects.pop(id(pointer), None)


class BatchMaker:
    """Makes batches of one ctypes class, which is checked here, once."""

    def __init__(self, batch_class: type[ctypes.Structure], pad_index: int | None) -> None:
        if not (isinstance(batch_class, type) and issubclass(batch_class, ctypes.Structure)):
            raise UsageError(f"batch_class is {batch_class!r}, not a subclass of ctypes.Structure.")
        self._class = batch_class
        self._numbers: list[str] = []
        self._elements: list[tuple[str, Any]] = []
        for base in reversed(batch_class.__mro__):
            for name, kind, *_ in vars(base).get("_fields_", ()):
                self._add(name, kind)
        # Grouped by type, the widest first so that every array is aligned.
        self._elements.sort(key=lambda field: (-ctypes.sizeof(field[1]), field[1].__name__))
        arrays = [name for name, _ in self._elements]
        if missing := {"size", "max_active_features", "white", "score"} - {*arrays, *self._numbers}:
            raise UsageError(
                f"{batch_class.__name__} lacks the fields {', '.join(sorted(missing))}."
            )
        has_values = "white_values" in arrays
        self._pad_index = check_pad_index(
            (0 if has_values else -1) if pad_index is None else pad_index
        )
        if self._pad_index == 0 and not has_values:
            raise UsageError(
                f"{batch_class.__name__} has no white_values, so padding with index 0 would "
                "read as feature 0. Leave pad_index out, or pass -1."
            )
        # A pointer read from a C field owns nothing, so an array made from it could outlive the
        # memory. These two subclasses hand out the pointers that do own it.
        self._batch: Any = type(
            batch_class.__name__,
            (batch_class,),
            {**dict.fromkeys(arrays), "__del__": _release_views},
        )
        self._pointer = type(
            f"LP_{batch_class.__name__}",
            (ctypes.POINTER(batch_class),),
            {
                "_type_": batch_class,
                "contents": None,
                "__getitem__": lambda self, at: [self.contents][at],
            },
        )

    def _add(self, name: str, kind: Any) -> None:
        element = getattr(kind, "_type_", None)
        if name in _NUMBERS and isinstance(element, str):
            self._numbers.append(name)
        elif name in _ARRAYS and element in _ELEMENTS.get(name, _INDEX_TYPES + _VALUE_TYPES):
            self._elements.append((name, element))
        else:
            raise UsageError(
                f"{self._class.__name__}.{name} ({kind.__name__}) is not a field that BINPACK "
                f"data can fill. There are the integers {', '.join(_NUMBERS)}, and pointers to "
                f"32- or 64-bit numbers: {', '.join(_ARRAYS)}."
            )

    def make(self, positions: Documents, features: int) -> Any:
        """Make a batch of these positions, and return a pointer to it."""
        size, width = len(positions), widest(positions)
        batch = self._batch.__new__(self._batch)
        numbers = {"num_inputs": features, "size": size}
        for name in self._numbers:
            setattr(batch, name, numbers.get(name, width))
        # One allocation, which the allocator then reuses rather than asking the system each time.
        elements = self._elements
        memory = np.empty(sum(_size(name, kind, size, width) for name, kind in elements), np.uint8)
        arrays, used = {}, 0
        for name, element in elements:
            piece = memory[used : (used := used + _size(name, element, size, width))]
            arrays[name] = piece.view(element).reshape(size, -1)
            pointer = ctypes.pointer(element.from_buffer(piece))
            getattr(self._class, name).__set__(batch, pointer)
            setattr(batch, name, pointer)

        values = arrays.get("white_values", arrays.get("black_values"))
        pad(positions, self._pad_index, arrays["white"], values)
        sources = {
            "black": arrays["white"],
            "black_values": values,
            "score": targets_of(positions)[:, None],
            **_CONSTANTS,
        }
        for name in arrays.keys() & sources.keys():
            arrays[name][...] = sources[name]
        handle = self._pointer(batch)
        handle.contents = batch
        return handle


def _size(name: str, element: Any, rows: int, width: int) -> int:
    return ctypes.sizeof(element) * rows * (width if name in _MATRICES else 1)


def check_pad_index(pad_index: int) -> int:
    if not isinstance(pad_index, int | np.integer) or not -1 <= pad_index < 2**31:
        raise UsageError(f"pad_index is {pad_index!r}; it must be an index, or -1.")
    return int(pad_index)
