"""Writes a model for llama.cpp whose 272 MiB of weights are all zero, as a sparse GGUF file."""

import math
import struct
from pathlib import Path

LAYERS, WIDTH, FEED_FORWARD, VOCABULARY = 8, 1024, 4096, 4096
ALIGNMENT = 32
# The format's numbers for the types of values, and of tensors.
UINT32, FLOAT32, STRING = 4, 6, 8
F32, F16 = 0, 1

METADATA: dict[str, str | int | float] = {
    "general.architecture": "llama",
    "tokenizer.ggml.model": "no_vocab",
    "llama.vocab_size": VOCABULARY,
    "llama.context_length": 2048,
    "llama.embedding_length": WIDTH,
    "llama.feed_forward_length": FEED_FORWARD,
    "llama.block_count": LAYERS,
    "llama.attention.head_count": 8,
    "llama.attention.layer_norm_rms_epsilon": 1e-5,
}
LAYER = {
    "attn_norm": [WIDTH],
    **{f"attn_{part}": [WIDTH, WIDTH] for part in ("q", "k", "v", "output")},
    "ffn_norm": [WIDTH],
    "ffn_gate": [WIDTH, FEED_FORWARD],
    "ffn_up": [WIDTH, FEED_FORWARD],
    "ffn_down": [FEED_FORWARD, WIDTH],
}
SHAPES = {
    "token_embd": [WIDTH, VOCABULARY],
    "output_norm": [WIDTH],
    "output": [WIDTH, VOCABULARY],
    **{f"blk.{index}.{name}": shape for index in range(LAYERS) for name, shape in LAYER.items()},
}


def _text(text: str) -> bytes:
    return struct.pack("<Q", len(text)) + text.encode()


def _value(value: str | int | float) -> bytes:
    if isinstance(value, str):
        return struct.pack("<I", STRING) + _text(value)
    if isinstance(value, int):
        return struct.pack("<II", UINT32, value)
    return struct.pack("<If", FLOAT32, value)


def write_model(path: Path) -> None:
    head = b"GGUF" + struct.pack("<IQQ", 3, len(SHAPES), len(METADATA))
    head += b"".join(_text(key) + _value(value) for key, value in METADATA.items())
    size = 0
    for name, shape in SHAPES.items():
        kind, element = (F32, 4) if len(shape) == 1 else (F16, 2)
        head += _text(f"{name}.weight")
        head += struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, kind, size)
        size += math.prod(shape) * element
    with path.open("wb") as file:
        file.write(head)
        file.truncate(len(head) + -len(head) % ALIGNMENT + size)
