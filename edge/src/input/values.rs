//! Numbers and switches in their usual spellings.

/// A number with a decimal point or comma, and no thousands marks.
pub fn decimal(text: &str) -> Result<f64, String> {
    let number = text.replace(',', ".").replace('−', "-").parse().ok();
    number
        .filter(|number: &f64| number.is_finite())
        .ok_or_else(|| format!("`{text}` is not a number"))
}

/// Whether the name of a way of decoding is `constrained` and not `free`.
pub(crate) fn is_constrained(text: &str) -> Result<bool, String> {
    match text.trim().to_lowercase().as_str() {
        "free" => Ok(false),
        "constrained" => Ok(true),
        _ => Err("use free or constrained".into()),
    }
}
