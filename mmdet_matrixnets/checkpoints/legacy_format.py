"""Read the tensors of a file that PyTorch wrote before its release 1.6.

The authors' weights and much of MMDetection's zoo have this format, which PyTorch 2.16 opens only
with permission to run code. Such a file holds five pickles, and then the bytes of each storage.
"""

import pickle
from collections import OrderedDict
from typing import IO, Any

import torch
from torch import Tensor

_DTYPES = {
    "BoolStorage": torch.bool,
    "ByteStorage": torch.uint8,
    "CharStorage": torch.int8,
    "ShortStorage": torch.int16,
    "IntStorage": torch.int32,
    "LongStorage": torch.int64,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "FloatStorage": torch.float32,
    "DoubleStorage": torch.float64,
}


def read_legacy(file: IO[bytes]) -> Any:
    """Return the content of a whole file that has only tensors, dicts and plain values."""
    room, storages = file.seek(0, 2), dict[str, Tensor]()
    file.seek(0)

    def load() -> Any:
        return _Unpickler(file, storages, room).load()

    if load() != torch.serialization.MAGIC_NUMBER:
        raise ValueError("not a file of PyTorch's")
    _version, _system, content, keys = (load() for _ in range(4))
    if sorted(keys) != sorted(storages):
        raise ValueError("a storage is missing")
    for storage in map(storages.__getitem__, keys):
        count = int.from_bytes(file.read(8), "little")
        filled = file.readinto(storage.view(torch.uint8).numpy())  # type: ignore[attr-defined]
        if (count, filled) != (len(storage), storage.nbytes):
            raise EOFError
    return content


class _Unpickler(pickle.Unpickler):
    """Builds each tensor as a view of an empty storage, and calls nothing that the file names."""

    def __init__(self, file: IO[bytes], storages: dict[str, Tensor], room: int) -> None:
        super().__init__(file, encoding="utf-8")
        self._storages, self._room = storages, room

    def find_class(self, module: str, name: str) -> Any:
        match module, name:
            case "collections", "OrderedDict":
                return OrderedDict
            case "torch._utils", "_rebuild_tensor" | "_rebuild_tensor_v2":
                return lambda data, offset, size, stride, *_: data.as_strided(size, stride, offset)
            case "torch._utils", "_rebuild_parameter":
                return lambda data, *_: data
            case "torch" | "torch.cuda", _ if name in _DTYPES:
                return _DTYPES[name]
        raise pickle.UnpicklingError(f"{module}.{name} is not allowed")

    def persistent_load(self, pid: Any) -> Tensor:
        _, dtype, key, _device, count, view = pid
        if key not in self._storages:
            self._room -= count * dtype.itemsize
            if self._room < 0:
                raise EOFError
            self._storages[key] = torch.empty(count, dtype=dtype)
        if view is not None:
            raise pickle.UnpicklingError("views of storages are not read")
        return self._storages[key]
