"""Rewrites `../fixtures`: tiny models, and what transformers and llama.cpp compute from them."""

import argparse
import json
import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import adapters
import architectures
import real_models
import torch
import trained
import transformers as hf
import vocabularies
from llama_cpp import LlamaCpp
from safetensors.torch import load_file, save_file

FIXTURES = Path(__file__).resolve().parent.parent / "fixtures"
# Eight windows, and three pages of the KV cache.
TOKENS = torch.randint(4, 256, (72,), generator=torch.Generator().manual_seed(1))
QUANTISED = {"gemma4-edge": ["Q4_0"], "gemma3-text": ["Q8_0"], "gemma4-experts": ["Q8_0"]}
AGAINST_LLAMA_CPP = ["granite", "granite-hybrid", "smollm3", "qwen2", "ministral3", "qwen35", "lfm2"]
TEXTS = [
    "the train leaves at 08:45",
    "  perché   la città\n\n\nbinario <b>12</b>",
    "treno\tparte 🚆 東京 ",
    "theanothertrenostazione",
]


def save(name: str, model: hf.PreTrainedModel, folder: Path) -> None:
    # The Llama is in shards, as large checkpoints are.
    model.to(torch.bfloat16).save_pretrained(folder, max_shard_size="40KB" if name == "llama" else "1GB")
    if name.startswith("gemma3"):
        pieces = vocabularies.save_gemma3(folder)
        cases = [{"text": text, "tokens": pieces.encode(text)} for text in TEXTS]
        (FIXTURES / "sentencepiece.json").write_text(json.dumps(cases) + "\n")
    else:
        (vocabularies.gemma4() if name.startswith("gemma4") else vocabularies.byte_level()).save_pretrained(folder)


def save_logits(path: Path, logits: torch.Tensor) -> None:
    save_file({"tokens": TOKENS, "logits": logits.contiguous()}, path)


def quantised(name: str, gguf: Path, kinds: list[str], llama_cpp: LlamaCpp) -> None:
    for kind in kinds:
        out = FIXTURES / f"{name}-{kind}.gguf"
        llama_cpp.quantise(gguf, out, kind)
        save_logits(out.with_suffix(".logits"), llama_cpp.logits(out, TOKENS.tolist()))


def build(name: str) -> hf.PreTrainedModel:
    torch.manual_seed(0)
    model = architectures.KINDS[name]().eval()
    architectures.randomise(model)
    return model


def name_layers_as_published(folder: Path) -> None:
    """transformers now saves Granite's `attention` as `full_attention`, which the converter takes for Mamba."""
    config = folder / "config.json"
    config.write_text(config.read_text().replace('"full_attention"', '"attention"'))


def add_draft_block(folder: Path) -> None:
    """Published Qwen3.5 files have a block that drafts further tokens, which transformers does not build."""
    tensors = load_file(folder / "model.safetensors")
    source = "model.language_model.layers.3."
    block = {name.replace(source, "mtp.layers.0."): it.clone() for name, it in tensors.items() if source in name}
    norm = tensors["model.language_model.norm.weight"]
    for name in ("norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden"):
        block[f"mtp.{name}.weight"] = norm.clone()
    block["mtp.fc.weight"] = norm.repeat(len(norm), 2)
    save_file({**tensors, **block}, folder / "model.safetensors", {"format": "pt"})


@torch.no_grad()
def random_model(name: str, llama_cpp: LlamaCpp) -> None:
    model, folder, gguf = build(name), FIXTURES / name, FIXTURES / f"{name}.gguf"
    save_logits(FIXTURES / f"{name}.logits", model(input_ids=TOKENS[None]).logits[0])
    shutil.rmtree(folder, ignore_errors=True)
    save(name, model, folder)
    if name == "granite-hybrid":
        name_layers_as_published(folder)
    if name == "qwen35":
        add_draft_block(folder)
    llama_cpp.convert(folder, gguf)
    quantised(name, gguf, QUANTISED.get(name, []), llama_cpp)
    if name in AGAINST_LLAMA_CPP:
        # From bf16, llama.cpp would round the activations too.
        with tempfile.TemporaryDirectory() as scratch:
            widened = Path(scratch, "f32.gguf")
            llama_cpp.convert(folder, widened, "f32")
            logits = llama_cpp.logits(widened, TOKENS.tolist(), f32_kv_cache=True)
        save_logits(FIXTURES / f"{name}-llama-cpp.logits", logits)


@torch.no_grad()
def wide_model(kinds: list[str], llama_cpp: LlamaCpp) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        torch.manual_seed(0)
        model, gguf = architectures.wide_llama(), Path(scratch, "wide.gguf")
        architectures.randomise(model)
        save("wide", model, Path(scratch, "wide"))
        llama_cpp.convert(Path(scratch, "wide"), gguf)
        quantised("wide", gguf, kinds, llama_cpp)


@torch.no_grad()
def adapter(name: str, llama_cpp: LlamaCpp) -> None:
    recipe, folder = adapters.RECIPES[name], FIXTURES / name
    shutil.rmtree(folder, ignore_errors=True)
    model = adapters.save(build(recipe.base), recipe, folder)
    save_logits(FIXTURES / f"{name}.logits", model(input_ids=TOKENS[None]).logits[0])
    if recipe.converts:
        llama_cpp.convert_adapter(folder, FIXTURES / recipe.base, FIXTURES / f"{name}.gguf")


def trained_model(name: str, templates: Path, llama_cpp: LlamaCpp) -> None:
    trained.train(trained.PUPILS[name], templates, FIXTURES / name)
    if name == "gemma4-trained":
        llama_cpp.convert(FIXTURES / name, FIXTURES / f"{name}.gguf")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--llama-cpp", type=Path, required=True, help="llama.cpp's source folder")
    parser.add_argument("--llama-bin", type=Path, required=True, help="the folder with llama-quantize and libllama")
    parser.add_argument("--templates", type=Path, required=True, help="the folder with the real chat templates")
    parser.add_argument("names", nargs="*", help="the fixtures to make [default: all]")
    arguments = parser.parse_args()
    llama_cpp = LlamaCpp(arguments.llama_cpp.resolve(), arguments.llama_bin.resolve())
    torch.set_num_threads(1)
    makers: dict[str, Callable[[], None]] = {
        **{name: partial(random_model, name, llama_cpp) for name in architectures.KINDS},
        "k-quants": partial(wide_model, ["Q4_K_M", "Q5_K_M"], llama_cpp),
        "i-quants": partial(wide_model, ["IQ4_NL", "IQ4_XS"], llama_cpp),
        **{name: partial(adapter, name, llama_cpp) for name in adapters.RECIPES},
        **{name: partial(trained_model, name, arguments.templates, llama_cpp) for name in trained.PUPILS},
        **{name: partial(real_models.save, name, FIXTURES) for name in real_models.QUESTIONS},
    }
    for name in arguments.names or makers:
        makers[name]()


if __name__ == "__main__":
    main()
