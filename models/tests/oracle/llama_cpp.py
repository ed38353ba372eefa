"""llama.cpp's converter, quantiser and decoder, as oracles."""

import runpy
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import torch


@dataclass
class LlamaCpp:
    source: Path
    binaries: Path

    def run_script(self, name: str, *arguments: str | Path) -> None:
        script = str(self.source / name)
        sys.path[:0] = [str(self.source), str(self.source / "gguf-py")]
        # The converter names a word split by hashing known vocabularies; our tiny one uses GPT-2's.
        with (
            mock.patch.object(sys, "argv", [script, *map(str, arguments)]),
            mock.patch("conversion.base.TextModel.get_vocab_base_pre", return_value="gpt-2"),
        ):
            runpy.run_path(script, run_name="__main__")

    def convert(self, folder: Path, out: Path, kind: str = "bf16") -> None:
        self.run_script("convert_hf_to_gguf.py", folder, "--outfile", out, "--outtype", kind)

    def convert_adapter(self, folder: Path, base: Path, out: Path) -> None:
        # It then reads config.json as it is. transformers renames Granite's layers to what it takes for Mamba.
        with mock.patch("transformers.AutoConfig.from_pretrained", side_effect=OSError):
            self.run_script("convert_lora_to_gguf.py", folder, "--base", base, "--outfile", out, "--outtype", "f32")

    def quantise(self, gguf: Path, out: Path, kind: str) -> None:
        subprocess.run([self.binaries / "llama-quantize", gguf, out, kind], check=True, capture_output=True)

    def logits(self, gguf: Path, tokens: list[int], f32_kv_cache: bool = False) -> torch.Tensor:
        with tempfile.TemporaryDirectory() as scratch:
            program = Path(scratch, "logits")
            includes = [f"-I{self.source / folder}" for folder in ("include", "ggml/include")]
            libraries = [f"-L{self.binaries}", f"-Wl,-rpath,{self.binaries}", "-lllama"]
            source = str(Path(__file__).with_name("logits.c"))
            subprocess.run(["cc", "-w", source, *includes, *libraries, "-o", str(program)], check=True)
            switches = {"F32_KV_CACHE": "1"} if f32_kv_cache else {}
            run = subprocess.run([program, gguf, *map(str, tokens)], check=True, capture_output=True, env=switches)
        return torch.frombuffer(bytearray(run.stdout), dtype=torch.float32).reshape(len(tokens), -1)
