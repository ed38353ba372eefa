"""Tiny tokenizers, laid out like the real ones."""

import io
import json
import random
from pathlib import Path

import sentencepiece
from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast

GEMMA4_MARKERS = {
    0: "<pad>",
    1: "<eos>",
    2: "<bos>",
    3: "<unk>",
    46: "<|tool>",
    47: "<tool|>",
    48: "<|tool_call>",
    49: "<tool_call|>",
    50: "<|tool_response>",
    51: "<tool_response|>",
    52: '<|"|>',
    98: "<|think|>",
    100: "<|channel>",
    101: "<channel|>",
    105: "<|turn>",
    106: "<turn|>",
}
LEARNT_TOKENS = 400
WORDS = "the train leaves at noon and città stazione binario perché then another treno parte alle otto 12 08:45"


def turns_template(opener: str, closer: str, mention: str) -> str:
    """The least that a chat needs. The comment names the marker that formats are detected by."""
    turn = "{{ '" + opener + "' + m.role + '\\n' + m.content + '" + closer + "\\n' }}"
    prompt = "{{ '" + opener + "model\\n' }}"
    return "{# " + mention + " #}{{ bos_token }}{% for m in messages %}" + turn + "{% endfor %}" + prompt


def gemma4() -> PreTrainedTokenizerFast:
    """Gemma 4's markers at their real ids, with letters in the gaps and byte tokens after them."""
    merges = [("t", "o"), ("o", "o"), ("oo", "k"), ("e", "r"), ("i", "n"), ("▁", "t"), ("o", "n"), ("r", "e")]
    pieces = iter(["▁", "\n", *"abcdefghijklmnopqrstuvwxyz{}[]:,.", *("".join(pair) for pair in merges)])
    tokens = [GEMMA4_MARKERS.get(index) or next(pieces, f"<unused{index}>") for index in range(128)]
    tokens += [f"<0x{byte:02X}>" for byte in range(256)]
    ids = {token: index for index, token in enumerate(tokens)}
    tokenizer = Tokenizer(models.BPE(ids, merges, unk_token="<unk>", byte_fallback=True))
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    tokenizer.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()])
    tokenizer.add_special_tokens([AddedToken(marker, special=True) for marker in GEMMA4_MARKERS.values()])
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        bos_token="<bos>",
        eos_token="<eos>",
        chat_template=turns_template("<|turn>", "<turn|>", "<|tool_call>"),
    )


def byte_level() -> PreTrainedTokenizerFast:
    tokens = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", *sorted(pre_tokenizers.ByteLevel.alphabet()), "th"]
    tokenizer = Tokenizer(models.BPE({token: index for index, token in enumerate(tokens)}, [("t", "h")]))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(tokens[:3])
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        bos_token="<|endoftext|>",
        eos_token="<|im_end|>",
        chat_template=turns_template("<|im_start|>", "<|im_end|>", "ChatML"),
    )


def learnt(markers: list[str], texts: list[str]) -> PreTrainedTokenizerFast:
    """Bytes, and the merges that shorten `texts` most. The first marker starts a sequence, and the third ends one."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=LEARNT_TOKENS, special_tokens=markers, initial_alphabet=alphabet)
    tokenizer.train_from_iterator(texts, trainer)
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, bos_token=markers[0], eos_token=markers[2])


def save_gemma3(folder: Path) -> sentencepiece.SentencePieceProcessor:
    """A real SentencePiece model with Gemma 3's options, of 384 pieces."""
    choices = random.Random(3)
    lines = [" ".join(choices.choices(WORDS.split(), k=12)) for _ in range(200)]
    symbols = ["<start_of_turn>", "<end_of_turn>", "\n", "\n\n", "▁▁", "▁▁▁", "<b>"]
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines),
        model_writer=model,
        model_type="bpe",
        vocab_size=384,
        byte_fallback=True,
        split_digits=True,
        add_dummy_prefix=False,
        remove_extra_whitespaces=False,
        normalization_rule_name="identity",
        user_defined_symbols=symbols,
        pad_id=0,
        eos_id=1,
        bos_id=2,
        unk_id=3,
        eos_piece="<eos>",
        bos_piece="<bos>",
        minloglevel=2,
    )
    (folder / "tokenizer.model").write_bytes(model.getvalue())
    (folder / "chat_template.jinja").write_text(turns_template("<start_of_turn>", "<end_of_turn>", "Gemma 3"))
    # As in the real model's files, which is how the converter learns that these are matched whole.
    added = {index: {"content": text, "special": "turn" in text} for index, text in enumerate(symbols, start=4)}
    (folder / "tokenizer_config.json").write_text(json.dumps({"added_tokens_decoder": added}))
    return sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
