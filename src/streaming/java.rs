//! How Java prints, hashes and orders the values of Writables, from their content.

use std::borrow::Cow;
use std::fmt::LowerExp;
use std::io::Write;

use super::typed_bytes;
use crate::format::sequence::Writable;

/// As `Double.toString` and `Float.toString` do.
pub(super) fn print_float<F: LowerExp + Into<f64> + Copy>(value: F) -> String {
    let (size, text) = (value.into().abs(), format!("{value:e}"));
    let Some((mantissa, power)) = text.split_once('e') else { return text.replace("inf", "Infinity") };
    let (plain, power) = match size == 0.0 || (1e-3..1e7).contains(&size) {
        true => (text.parse::<f64>().unwrap_or_default().to_string(), String::new()),
        false => (mantissa.to_owned(), format!("E{power}")),
    };
    format!("{plain}{}{power}", if plain.contains('.') { "" } else { ".0" })
}

/// As `Double.parseDouble` does, except that it reads no hexadecimal.
pub(super) fn parse_double(text: &str) -> Option<f64> {
    let text = text.trim_matches(|c| c <= ' ');
    let is_word = matches!(text.trim_start_matches(['+', '-']), "NaN" | "Infinity");
    let number = if is_word { text } else { text.strip_suffix(['d', 'D', 'f', 'F']).unwrap_or(text) };
    number.parse().ok().filter(|_| is_word || !number.contains(['n', 'N']))
}

/// As `Text.toString` does. Java replaces an encoded surrogate as a whole, and Rust byte by byte.
pub(super) fn decode(bytes: &[u8]) -> Cow<'_, str> {
    if let Ok(text) = std::str::from_utf8(bytes) {
        return text.into();
    }
    let (mut text, mut rest) = (String::new(), bytes);
    while let Some(run) = rest.utf8_chunks().next() {
        rest = &rest[run.valid().len()..];
        let skipped = match rest {
            [0xED, 0xA0..=0xBF, 0x80..=0xBF, ..] => 3,
            [0xED, 0xA0..=0xBF, ..] => 2,
            _ => run.invalid().len(),
        };
        text.extend([run.valid(), if skipped > 0 { "\u{FFFD}" } else { "" }]);
        rest = &rest[skipped..];
    }
    text.into()
}

#[inline]
pub(super) fn hash_bytes(start: i32, bytes: &[u8]) -> i32 {
    bytes.iter().fold(start, |hash, byte| hash.wrapping_mul(31).wrapping_add((*byte as i8).into()))
}

pub(super) fn hash_string(text: &str) -> i32 {
    text.encode_utf16().fold(0, |hash: i32, unit| hash.wrapping_mul(31).wrapping_add(unit.into()))
}

impl Writable {
    /// Whether its values are ordered and hashed as plain bytes.
    pub(super) fn is_bytes(self) -> bool {
        matches!(self, Self::Text | Self::RawText | Self::Bytes | Self::TypedBytes | Self::Opaque | Self::Null)
    }

    /// Appends what `toString` gives.
    #[inline]
    pub(super) fn print(self, content: &[u8], out: &mut Vec<u8>) {
        if let Self::Text | Self::RawText = self {
            return out.extend_from_slice(content);
        }
        let number = self.bits(content);
        // Writing to memory cannot fail.
        let _ = match self {
            Self::Null => write!(out, "(null)"),
            Self::Boolean => write!(out, "{}", number != 0),
            Self::Float => write!(out, "{}", print_float(f32::from_bits(number as u32))),
            Self::Double => write!(out, "{}", print_float(f64::from_bits(number as u64))),
            Self::TypedBytes => out.write_all(typed_bytes::print(content).as_bytes()),
            Self::Bytes | Self::Opaque => content
                .iter()
                .enumerate()
                .try_for_each(|(at, byte)| write!(out, "{}{byte:02x}", if at > 0 { " " } else { "" })),
            _ => out.write_all(itoa::Buffer::new().format(number).as_bytes()),
        };
    }

    #[inline]
    pub(super) fn hash(self, content: &[u8]) -> i32 {
        match self {
            Self::Null => 0,
            Self::Boolean => i32::from(self.bits(content) == 0),
            bytes if bytes.is_bytes() => hash_bytes(1, content),
            _ => self.bits(content) as i32,
        }
    }

    /// Bytes in the order of the numbers.
    pub(super) fn number_order(self, content: &[u8]) -> [u8; 8] {
        let bits = self.bits(content);
        let is_flipped = bits < 0 && matches!(self, Self::Float | Self::Double);
        (if is_flipped { !bits } else { bits ^ i64::MIN }).to_be_bytes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prints_floats_as_java_does() {
        let values = [0.0, -0.0, 3.0, 0.001, 1.5e-4, 9_999_999.5, 1e7, -1.25e17, f64::NAN, f64::NEG_INFINITY];
        assert_eq!(
            values.map(print_float).join(" "),
            "0.0 -0.0 3.0 0.001 1.5E-4 9999999.5 1.0E7 -1.25E17 NaN -Infinity"
        );
        assert_eq!(print_float(0.1f32), "0.1");
    }
}
