//! Strings in Python's quotes, as LFM2 writes them.

use super::ParseErrorKind::{Malformed, Truncated};
use super::scanner::{Scan, Scanner};

impl Scanner<'_> {
    fn next_character(&mut self, quote: char) -> Scan<char> {
        let next = self.rest().chars().next();
        let next = next.ok_or_else(|| self.error(Truncated, &format!("a closing `{quote}`")))?;
        self.position += next.len_utf8();
        Ok(next)
    }

    fn hexadecimal(&mut self, digits: usize, quote: char) -> Scan<u32> {
        let mut code = 0;
        for _ in 0..digits {
            let error = self.error(Malformed, "a hexadecimal digit");
            code = code << 4 | self.next_character(quote)?.to_digit(16).ok_or(error)?;
        }
        Ok(code)
    }

    /// JSON writes a character beyond 16 bits as two escapes.
    fn unicode_escape(&mut self, quote: char) -> Scan<u32> {
        let high = self.hexadecimal(4, quote)?;
        let mut ahead = self.clone();
        if (0xd800..0xdc00).contains(&high) && ahead.rest().starts_with("\\u") {
            ahead.position += 2;
            let low = ahead.hexadecimal(4, quote)?;
            if (0xdc00..0xe000).contains(&low) {
                self.position = ahead.position;
                return Ok(0x10000 + ((high - 0xd800) << 10) + (low - 0xdc00));
            }
        }
        Ok(high)
    }

    /// Adds what follows a backslash. As in Python, an unknown escape stays as it is written.
    fn escape(&mut self, quote: char, text: &mut String) -> Scan<()> {
        let code = match self.next_character(quote)? {
            'x' => self.hexadecimal(2, quote)?,
            'u' => self.unicode_escape(quote)?,
            'U' => self.hexadecimal(8, quote)?,
            'n' => 0x0a,
            'r' => 0x0d,
            't' => 0x09,
            'b' => 0x08,
            'f' => 0x0c,
            itself @ ('\\' | '\'' | '"' | '/') => itself.into(),
            unknown => {
                text.push('\\');
                unknown.into()
            }
        };
        text.push(char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER));
        Ok(())
    }

    /// A string, if one starts here. One of the templates escapes nothing, so a line break is taken
    /// as it is, and so is an apostrophe between two letters, as in `'L'Aquila'`.
    pub(super) fn python_string(&mut self) -> Scan<Option<String>> {
        let quote = if self.eat("'") {
            '\''
        } else if self.eat("\"") {
            '"'
        } else {
            return Ok(None);
        };
        let mut text = String::new();
        loop {
            let follows_letter = text.ends_with(char::is_alphabetic);
            match self.next_character(quote)? {
                '\\' => self.escape(quote, &mut text)?,
                '\'' if follows_letter && self.rest().starts_with(char::is_alphabetic) => {
                    text.push('\'')
                }
                character if character == quote => return Ok(Some(text)),
                character => text.push(character),
            }
        }
    }
}
