"""Rewrites `../fixtures`: tiny models, and what transformers and llama.cpp compute from them."""

import argparse
import json
import shutil
import tempfile
from pathlib import Path

import architectures
import torch
import trained
import transformers as hf
import vocabularies
from llama_cpp import LlamaCpp
from safetensors.torch import save_file

FIXTURES = Path(__file__).resolve().parent.parent / "fixtures"
# Eight windows, and three pages of the KV cache.
TOKENS = torch.randint(4, 256, (72,), generator=torch.Generator().manual_seed(1))
QUANTISED = {"gemma4-edge": ["Q4_0"], "gemma3-text": ["Q8_0"], "gemma4-experts": ["Q8_0"]}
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


@torch.no_grad()
def random_models(llama_cpp: LlamaCpp) -> None:
    for name, build in architectures.KINDS.items():
        torch.manual_seed(0)
        model, folder, gguf = build().eval(), FIXTURES / name, FIXTURES / f"{name}.gguf"
        architectures.randomise(model, gemma3=name.startswith("gemma3"))
        save_logits(FIXTURES / f"{name}.logits", model(input_ids=TOKENS[None]).logits[0])
        shutil.rmtree(folder, ignore_errors=True)
        save(name, model, folder)
        llama_cpp.convert(folder, gguf)
        quantised(name, gguf, QUANTISED.get(name, []), llama_cpp)
    with tempfile.TemporaryDirectory() as scratch:
        model, gguf = architectures.wide_llama(), Path(scratch, "wide.gguf")
        architectures.randomise(model, gemma3=False)
        save("wide", model, Path(scratch, "wide"))
        llama_cpp.convert(Path(scratch, "wide"), gguf)
        quantised("wide", gguf, ["Q4_K_M", "Q5_K_M"], llama_cpp)


@torch.no_grad()
def smollm2() -> None:
    """The real model's greedy reply, and a sample of its logits along the way."""
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = hf.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    tokenizer = hf.AutoTokenizer.from_pretrained(name)
    question = "Why do trains in the città of Rome run on rails? Give 3 reasons."
    chat = tokenizer.apply_chat_template([{"role": "user", "content": question}], add_generation_prompt=True)
    prompt = chat["input_ids"]
    tokens = model.generate(torch.tensor([prompt]), max_new_tokens=64, do_sample=False)[0]
    logits = model(tokens[None]).logits[0]
    columns = torch.cat([logits.topk(16).indices, torch.arange(0, logits.shape[1], 1024).expand(len(tokens), -1)], 1)
    sample = {"tokens": tokens, "columns": columns, "logits": logits.gather(1, columns)}
    save_file(sample, FIXTURES / "smollm2-135m.logits")
    reply = {"question": question, "prompt_tokens": len(prompt), "reply": tokenizer.decode(tokens[len(prompt) :])}
    (FIXTURES / "smollm2-135m.json").write_text(json.dumps(reply) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--llama-cpp", type=Path, required=True, help="llama.cpp's source folder")
    parser.add_argument("--llama-bin", type=Path, required=True, help="the folder with llama-quantize and libllama")
    parser.add_argument("--gemma4-template", type=Path, required=True, help="E2B's chat template of 2026-07-09")
    parser.add_argument("--only", choices=["random", "trained", "smollm2"])
    arguments = parser.parse_args()
    llama_cpp = LlamaCpp(arguments.llama_cpp.resolve(), arguments.llama_bin.resolve())
    torch.set_num_threads(1)
    if arguments.only in (None, "random"):
        random_models(llama_cpp)
    if arguments.only in (None, "trained"):
        trained.train(arguments.gemma4_template.read_text(), FIXTURES / "gemma4-trained")
        llama_cpp.convert(FIXTURES / "gemma4-trained", FIXTURES / "gemma4-trained.gguf")
    if arguments.only in (None, "smollm2"):
        smollm2()


if __name__ == "__main__":
    main()
