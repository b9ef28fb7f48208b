"""Safetensors files with PyTorch alone, since the machine of a borrowed card may have no other package."""

import json
from pathlib import Path

import torch

TYPES = {
    "F64": torch.float64,
    "F32": torch.float32,
    "BF16": torch.bfloat16,
    "I64": torch.int64,
    "I32": torch.int32,
    "U8": torch.uint8,
    "BOOL": torch.bool,
}


def save_file(tensors: dict[str, torch.Tensor], path: str | Path) -> None:
    names = {dtype: name for name, dtype in TYPES.items()}
    header, data = {}, b""
    for name, tensor in tensors.items():
        more = bytes(tensor.flatten().contiguous().view(torch.uint8).tolist())
        place = [len(data), len(data) + len(more)]
        header[name] = {"dtype": names[tensor.dtype], "shape": list(tensor.shape), "data_offsets": place}
        data += more
    text = json.dumps(header).encode()
    Path(path).write_bytes(len(text).to_bytes(8, "little") + text + data)


def load_file(path: str | Path) -> dict[str, torch.Tensor]:
    content = Path(path).read_bytes()
    start = 8 + int.from_bytes(content[:8], "little")
    header = json.loads(content[8:start])
    header.pop("__metadata__", None)
    tensors = {}
    for name, entry in header.items():
        first, end = entry["data_offsets"]
        data = bytearray(content[start + first : start + end])
        tensors[name] = torch.frombuffer(data, dtype=TYPES[entry["dtype"]]).view(entry["shape"])
    return tensors
