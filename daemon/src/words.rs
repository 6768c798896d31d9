//! Wording that several commands share.

/// As in "1 tick" and "2 ticks".
pub fn count<T: From<u8> + PartialEq + std::fmt::Display>(number: T, noun: &str) -> String {
    format!(
        "{number} {noun}{}",
        if number == T::from(1) { "" } else { "s" }
    )
}
