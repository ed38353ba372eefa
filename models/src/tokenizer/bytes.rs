//! The bytes that each token stands for, which need not be whole characters.

use std::collections::HashMap;

use super::Tokenizer;

/// Byte-level BPE shows a printable byte as itself, and the others as the characters from U+0100
/// on.
fn byte_alphabet() -> HashMap<char, u8> {
    let printable = |byte: &u8| matches!(byte, b'!'..=b'~' | 0xa1..=0xac | 0xae..=0xff);
    let (own, moved): (Vec<u8>, Vec<u8>) = (0..=u8::MAX).partition(printable);
    own.into_iter()
        .map(|byte| (char::from(byte), byte))
        .chain(('\u{100}'..).zip(moved))
        .collect()
}

fn sentence_piece(token: &str) -> Vec<u8> {
    let digits = token
        .strip_prefix("<0x")
        .and_then(|rest| rest.strip_suffix('>'))
        .filter(|digits| digits.len() == 2);
    let byte = digits.and_then(|digits| u8::from_str_radix(digits, 16).ok());
    byte.map_or_else(
        || token.replace('\u{2581}', " ").into_bytes(),
        |byte| vec![byte],
    )
}

impl Tokenizer {
    /// For each of the first `count` tokens. One that the vocabulary lacks has none.
    pub fn bytes(&self, count: usize) -> Vec<Vec<u8>> {
        let decoder = serde_json::to_string(&self.inner.get_decoder()).unwrap_or_default();
        let alphabet = decoder.contains("ByteLevel").then(byte_alphabet);
        let bytes = |id: u32| {
            let token = self.inner.id_to_token(id).unwrap_or_default();
            match &alphabet {
                _ if self.is_marker(id) => token.into_bytes(),
                Some(alphabet) => {
                    let mapped: Option<Vec<u8>> = token
                        .chars()
                        .map(|character| alphabet.get(&character).copied())
                        .collect();
                    mapped.unwrap_or_else(|| token.into_bytes())
                }
                None => sentence_piece(&token),
            }
        };
        (0..).take(count).map(bytes).collect()
    }
}
