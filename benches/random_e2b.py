"""Writes a GGUF file with the shape of Gemma 4 E2B at Q4_0 and random weights, for timing.

It needs numpy and gguf. The vocabulary is the real one, from llama.cpp's source tree.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import gguf
import numpy as np

LAYERS, OWNERS, HIDDEN, INPUT, HEADS, VOCAB = 35, 15, 1536, 256, 8, 262144
SLIDING = [(layer + 1) % 5 != 0 for layer in range(LAYERS)]
MLP = [6144 if layer < OWNERS else 12288 for layer in range(LAYERS)]


def shapes() -> Iterator[tuple[str, tuple[int, ...]]]:
    yield from {"token_embd": (VOCAB, HIDDEN), "per_layer_token_embd": (VOCAB, LAYERS * INPUT)}.items()
    yield from {"per_layer_model_proj": (LAYERS * INPUT, HIDDEN), "per_layer_proj_norm": (INPUT,)}.items()
    yield "output_norm", (HIDDEN,)
    for layer in range(LAYERS):
        head, mlp = 256 if SLIDING[layer] else 512, MLP[layer]
        norms = ["attn_norm", "post_attention_norm", "ffn_norm", "post_ffw_norm", "post_norm"]
        own: dict[str, tuple[int, ...]] = dict.fromkeys(norms, (HIDDEN,))
        own |= {"attn_q": (HEADS * head, HIDDEN), "attn_q_norm": (head,), "attn_output": (HIDDEN, HEADS * head)}
        own |= {"ffn_gate": (mlp, HIDDEN), "ffn_up": (mlp, HIDDEN), "ffn_down": (HIDDEN, mlp)}
        own |= {"inp_gate": (INPUT, HIDDEN), "proj": (HIDDEN, INPUT), "layer_output_scale": (1,)}
        if layer < OWNERS:
            own |= {"attn_k": (head, HIDDEN), "attn_v": (head, HIDDEN), "attn_k_norm": (head,)}
        yield from ((f"blk.{layer}.{name}", shape) for name, shape in own.items())


def write_header(writer: gguf.GGUFWriter, vocabulary: Path) -> None:
    for field in gguf.GGUFReader(vocabulary).fields.values():
        if field.name.startswith("tokenizer.ggml."):
            item_type = field.types[-1] if len(field.types) > 1 else None
            writer.add_key_value(field.name, field.contents(), field.types[0], sub_type=item_type)
    sizes = {
        "block_count": LAYERS,
        "context_length": 131072,
        "embedding_length": HIDDEN,
        "embedding_length_per_layer_input": INPUT,
        "attention.head_count": HEADS,
        "attention.head_count_kv": 1,
        "attention.sliding_window": 512,
        "attention.shared_kv_layers": LAYERS - OWNERS,
    }
    for key in ("attention.key_length", "attention.value_length", "rope.dimension_count"):
        sizes |= {key: 512, f"{key}_swa": 256}
    for key, size in sizes.items():
        writer.add_uint32(f"gemma4.{key}", size)
    writer.add_feed_forward_length(MLP)
    writer.add_sliding_window_pattern(SLIDING)
    writer.add_rope_freq_base(1e6)
    writer.add_rope_freq_base_swa(1e4)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_final_logit_softcapping(30.0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--llama-cpp", type=Path, required=True, help="llama.cpp's source folder")
    parser.add_argument("--template", type=Path, required=True, help="Gemma 4's chat template")
    arguments = parser.parse_args()

    writer, random = gguf.GGUFWriter(arguments.out, "gemma4"), np.random.default_rng(0)
    write_header(writer, arguments.llama_cpp / "models/ggml-vocab-gemma-4.gguf")
    writer.add_chat_template(arguments.template.read_text())
    writer.add_tensor("rope_freqs.weight", np.array([1] * 64 + [1e30] * 192, np.float32))
    for name, shape in shapes():
        if len(shape) == 1:
            size = 0.1 if name.endswith("k_norm") else 1.0
            writer.add_tensor(f"{name}.weight", size * random.uniform(0.5, 1.1, shape).astype(np.float32))
            continue
        # A block is a 16-bit scale, of either sign, and 32 nibbles.
        blocks = random.integers(0, 256, (shape[0], shape[1] // 32, 18), np.uint8)
        scale = np.float16(shape[1] ** -0.5 / 4.6).tobytes()
        blocks[..., 0], blocks[..., 1] = scale[0], scale[1] | blocks[..., 1] & 0x80
        writer.add_tensor(f"{name}.weight", blocks.reshape(shape[0], -1), raw_dtype=gguf.GGMLQuantizationType.Q4_0)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main()
