//! Outputs that have any thinking first, and then text and calls that each open with a marker.

use super::{Format, Parsed};
use crate::chat::scanner::{Scan, Scanner};

/// `call` reads from after the opener, up to and including any closer.
pub fn read(
    format: &dyn Format,
    mut scanner: Scanner,
    parsed: &mut Parsed,
    mut call: impl FnMut(&mut Scanner, &mut Parsed) -> Scan<()>,
) -> Scan<()> {
    let opener = format.syntax().opener.unwrap_or_default();
    // Thinking may have been opened by the prompt. A call in it is a draft.
    if let Some([open, close]) = format.thinking() {
        let opened = scanner.eat(open);
        if opened || scanner.clone().until(&[close, opener]).1 == Some(close) {
            parsed.reasoning += scanner.until(&[close]).0;
        }
    }
    loop {
        let (text, marker) = scanner.until(&[opener]);
        parsed.text += text;
        if marker.is_none() {
            return Ok(());
        }
        call(&mut scanner, parsed)?;
    }
}
