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

    def convert(self, folder: Path, out: Path) -> None:
        script = self.source / "convert_hf_to_gguf.py"
        arguments = [str(script), str(folder), "--outfile", str(out), "--outtype", "bf16"]
        sys.path[:0] = [str(self.source), str(self.source / "gguf-py")]
        # The converter names a word split by hashing known vocabularies; our tiny one uses GPT-2's.
        with (
            mock.patch.object(sys, "argv", arguments),
            mock.patch("conversion.base.TextModel.get_vocab_base_pre", return_value="gpt-2"),
        ):
            runpy.run_path(str(script), run_name="__main__")

    def quantise(self, gguf: Path, out: Path, kind: str) -> None:
        subprocess.run([self.binaries / "llama-quantize", gguf, out, kind], check=True, capture_output=True)

    def logits(self, gguf: Path, tokens: list[int]) -> torch.Tensor:
        with tempfile.TemporaryDirectory() as scratch:
            program = Path(scratch, "logits")
            includes = [f"-I{self.source / folder}" for folder in ("include", "ggml/include")]
            libraries = [f"-L{self.binaries}", f"-Wl,-rpath,{self.binaries}", "-lllama"]
            source = str(Path(__file__).with_name("logits.c"))
            subprocess.run(["cc", "-w", source, *includes, *libraries, "-o", str(program)], check=True)
            run = subprocess.run([program, gguf, *map(str, tokens)], check=True, capture_output=True)
        return torch.frombuffer(bytearray(run.stdout), dtype=torch.float32).reshape(len(tokens), -1)
