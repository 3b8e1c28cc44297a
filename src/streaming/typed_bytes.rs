//! Hadoop's typed bytes: a code, then a value. A TypedBytesWritable holds one as it was written.

use super::java::decode;
use crate::format::sequence::Writable;

const BYTES: u8 = 0;
const STRING: u8 = 7;
const VECTOR: u8 = 8;
const LIST: u8 = 9;
const MAP: u8 = 10;
/// Hadoop leaves these codes to applications, whose values are bytes.
const FIRST_CUSTOM: u8 = 50;
const LAST_CUSTOM: u8 = 200;
const END_OF_LIST: u8 = 255;
/// The classes of the codes from 1 on, with their widths.
const SCALARS: [(Writable, usize); 6] = [
    (Writable::Byte, 1),
    (Writable::Boolean, 1),
    (Writable::Int, 4),
    (Writable::Long, 8),
    (Writable::Float, 4),
    (Writable::Double, 8),
];
const MOST_DEPTH: usize = 200;

pub(super) enum Unreadable {
    /// More bytes may yet come.
    Cut,
    Invalid,
}

fn take<'a>(bytes: &mut &'a [u8], length: usize) -> Result<&'a [u8], Unreadable> {
    bytes.split_off(..length).ok_or(Unreadable::Cut)
}

fn count(bytes: &mut &[u8]) -> Result<usize, Unreadable> {
    usize::try_from(Writable::Int.bits(take(bytes, 4)?)).map_err(|_| Unreadable::Invalid)
}

/// The bytes that follow their length, which is all that `rawbytes` has.
pub(super) fn counted<'a>(bytes: &mut &'a [u8]) -> Result<&'a [u8], Unreadable> {
    count(bytes).and_then(|length| take(bytes, length))
}

/// Goes past one value, and gives `show` the pieces that Java would print for it.
fn walk(bytes: &mut &[u8], depth: usize, show: &mut dyn FnMut(Writable, &[u8])) -> Result<(), Unreadable> {
    let code = take(bytes, 1)?[0];
    let text = |show: &mut dyn FnMut(Writable, &[u8]), text: &str| show(Writable::RawText, text.as_bytes());
    match code {
        BYTES | FIRST_CUSTOM..=LAST_CUSTOM => show(Writable::Bytes, counted(bytes)?),
        1..STRING => show(SCALARS[usize::from(code) - 1].0, take(bytes, SCALARS[usize::from(code) - 1].1)?),
        STRING => show(Writable::RawText, counted(bytes)?),
        VECTOR | LIST | MAP if depth < MOST_DEPTH => {
            let items = if code == LIST { usize::MAX } else { count(bytes)? << usize::from(code == MAP) };
            text(show, if code == MAP { "{" } else { "[" });
            for item in 0..items {
                if code == LIST && bytes.first() == Some(&END_OF_LIST) {
                    take(bytes, 1)?;
                    break;
                }
                match item {
                    0 => {}
                    _ if code == MAP && item % 2 == 1 => text(show, "="),
                    _ => text(show, ", "),
                }
                walk(bytes, depth + 1, show)?;
            }
            text(show, if code == MAP { "}" } else { "]" });
        }
        _ => return Err(Unreadable::Invalid),
    }
    Ok(())
}

/// The next value, with its code.
pub(super) fn next<'a>(bytes: &mut &'a [u8]) -> Result<&'a [u8], Unreadable> {
    let all = *bytes;
    walk(bytes, 0, &mut |_, _| {}).map(|()| &all[..all.len() - bytes.len()])
}

pub(super) fn print(mut value: &[u8]) -> String {
    let mut text = Vec::new();
    // What came through `next` is sound, and a damaged one from a SequenceFile prints as far as it goes.
    let _ = walk(&mut value, 0, &mut |class, content| class.print(content, &mut text));
    decode(&text).into_owned()
}

pub(super) fn write(class: Writable, content: &[u8], out: &mut Vec<u8>) {
    let fixed = match class {
        Writable::Short | Writable::VInt => Writable::Int,
        Writable::VLong => Writable::Long,
        other => other,
    };
    if let Some(index) = SCALARS.iter().position(|(scalar, _)| *scalar == fixed) {
        out.push(index as u8 + 1);
        return out.extend_from_slice(&class.bits(content).to_be_bytes()[8 - SCALARS[index].1..]);
    }
    if class != Writable::TypedBytes {
        out.push(if matches!(class, Writable::Text | Writable::RawText) { STRING } else { BYTES });
        out.extend((content.len() as u32).to_be_bytes());
    }
    out.extend_from_slice(content);
}
