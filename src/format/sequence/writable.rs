//! Hadoop's Writables, and the columns that they become.

use std::io::{self, Read};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BinaryArray, BooleanArray, NullArray, PrimitiveArray, StringArray};
use arrow::datatypes::{
    ArrowPrimitiveType, DataType, Float32Type, Float64Type, Int8Type, Int16Type, Int32Type, Int64Type,
};

use crate::columns::cast;
use crate::error::Result;

const PACKAGE: &str = "org.apache.hadoop.";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Writable {
    Null,
    Boolean,
    Byte,
    Short,
    Int,
    Long,
    VInt,
    VLong,
    Float,
    Double,
    Text,
    /// A Text that need not be UTF-8.
    RawText,
    Bytes,
    TypedBytes,
    /// Any other class, as its serialised bytes.
    Opaque,
}

/// The first for a type of column is the one that is written.
const CLASSES: [(&str, Writable); 14] = [
    ("io.NullWritable", Writable::Null),
    ("io.BooleanWritable", Writable::Boolean),
    ("io.ByteWritable", Writable::Byte),
    ("io.ShortWritable", Writable::Short),
    ("io.IntWritable", Writable::Int),
    ("io.LongWritable", Writable::Long),
    ("io.VIntWritable", Writable::VInt),
    ("io.VLongWritable", Writable::VLong),
    ("io.FloatWritable", Writable::Float),
    ("io.DoubleWritable", Writable::Double),
    ("io.Text", Writable::Text),
    ("io.BytesWritable", Writable::Bytes),
    ("io.Text", Writable::RawText),
    ("typedbytes.TypedBytesWritable", Writable::TypedBytes),
];

/// Reads Hadoop's integer of variable length.
pub(super) fn read_number(source: &mut impl Read) -> io::Result<i64> {
    let mut bytes = [0; 8];
    source.read_exact(&mut bytes[..1])?;
    let first = i64::from(std::mem::take(&mut bytes[0]) as i8);
    let (length, sign) = match first {
        -112.. => return Ok(first),
        -120.. => (-112 - first, 0),
        _ => (-120 - first, -1),
    };
    source.read_exact(&mut bytes[8 - length as usize..])?;
    Ok(i64::from_be_bytes(bytes) ^ sign)
}

/// Writes a length as Hadoop's integer of variable length.
pub(super) fn write_length(length: usize, out: &mut Vec<u8>) {
    let zeros = (length as u64).leading_zeros() as usize / 8;
    match length {
        ..=127 => out.push(length as u8),
        _ => out.extend(
            std::iter::once((-112 - (8 - zeros) as i8) as u8)
                .chain((length as u64).to_be_bytes().into_iter().skip(zeros)),
        ),
    }
}

pub(super) fn write_text(text: &[u8], out: &mut Vec<u8>) {
    write_length(text.len(), out);
    out.extend_from_slice(text);
}

impl Writable {
    pub(crate) fn of_class(class: &str) -> Option<Self> {
        let name = class.strip_prefix(PACKAGE)?;
        CLASSES.iter().find(|(known, _)| *known == name).map(|(_, writable)| *writable)
    }

    /// The smallest that holds every value of a column.
    pub(super) fn of_type(data_type: &DataType) -> Option<Self> {
        let data_type = match crate::columns::stored_type(data_type) {
            DataType::UInt8 | DataType::UInt16 | DataType::UInt32 | DataType::UInt64 => DataType::Int64,
            other => other,
        };
        CLASSES.iter().map(|(_, writable)| *writable).find(|writable| writable.data_type() == data_type)
    }

    /// The same class, with no check that text is UTF-8.
    pub(crate) fn unchecked(self) -> Self {
        if self == Self::Text { Self::RawText } else { self }
    }

    /// A number's content as an integer, or a float's bits.
    pub(crate) fn bits(self, mut content: &[u8]) -> i64 {
        match self {
            Self::VInt | Self::VLong => read_number(&mut content).unwrap_or_default(),
            _ => {
                let sign = i64::from(content.first().map_or(0, |first| *first as i8 >> 7));
                content.iter().fold(sign, |bits, byte| bits << 8 | i64::from(*byte))
            }
        }
    }

    pub(crate) fn class(self) -> String {
        CLASSES.iter().find(|(_, known)| *known == self).map(|(name, _)| format!("{PACKAGE}{name}")).unwrap_or_default()
    }

    pub(super) fn data_type(self) -> DataType {
        match self {
            Self::Null => DataType::Null,
            Self::Boolean => DataType::Boolean,
            Self::Byte => DataType::Int8,
            Self::Short => DataType::Int16,
            Self::Int | Self::VInt => DataType::Int32,
            Self::Long | Self::VLong => DataType::Int64,
            Self::Float => DataType::Float32,
            Self::Double => DataType::Float64,
            Self::Text => DataType::Utf8,
            Self::RawText | Self::Bytes | Self::TypedBytes | Self::Opaque => DataType::Binary,
        }
    }

    /// Checks a serialised value, and takes off its length if it has one.
    pub(crate) fn content(self, bytes: &[u8]) -> Result<&[u8], &'static str> {
        let mut rest = bytes;
        let content = match self {
            Self::Opaque => Some(bytes),
            Self::Text | Self::RawText => (read_number(&mut rest).ok() == Some(rest.len() as i64)).then_some(rest),
            Self::VInt | Self::VLong => (read_number(&mut rest).is_ok() && rest.is_empty()).then_some(bytes),
            Self::Bytes | Self::TypedBytes => {
                bytes.split_first_chunk().filter(|it| u32::from_be_bytes(*it.0) as usize == it.1.len()).map(|it| it.1)
            }
            fixed => {
                let width = fixed.data_type().primitive_width().unwrap_or(usize::from(fixed == Self::Boolean));
                (bytes.len() == width).then_some(bytes)
            }
        };
        match content {
            Some(text) if self == Self::Text && std::str::from_utf8(text).is_err() => {
                Err("a Text is not UTF-8; to get its bytes, give it the type bytea in `columns`")
            }
            content => content.ok_or("the record does not fit the classes in the file's header"),
        }
    }

    /// A column from the [content](Self::content) of each value.
    pub(crate) fn column(self, contents: BinaryArray) -> Result<ArrayRef> {
        fn numbers<T: ArrowPrimitiveType, const N: usize>(
            all: &BinaryArray,
            read: fn([u8; N]) -> T::Native,
        ) -> ArrayRef {
            Arc::new(PrimitiveArray::<T>::from_iter_values(all.value_data().as_chunks().0.iter().copied().map(read)))
        }
        Ok(match self {
            Self::Null => Arc::new(NullArray::new(arrow::array::Array::len(&contents))),
            Self::Boolean => Arc::new(contents.value_data().iter().map(|byte| *byte != 0).collect::<BooleanArray>()),
            Self::Byte => numbers::<Int8Type, 1>(&contents, i8::from_be_bytes),
            Self::Short => numbers::<Int16Type, 2>(&contents, i16::from_be_bytes),
            Self::Int => numbers::<Int32Type, 4>(&contents, i32::from_be_bytes),
            Self::Long => numbers::<Int64Type, 8>(&contents, i64::from_be_bytes),
            Self::Float => numbers::<Float32Type, 4>(&contents, f32::from_be_bytes),
            Self::Double => numbers::<Float64Type, 8>(&contents, f64::from_be_bytes),
            Self::VInt | Self::VLong => {
                let values = contents.iter().map(|bytes| read_number(&mut bytes?).ok());
                cast(&values.collect::<PrimitiveArray<Int64Type>>(), &self.data_type())?
            }
            Self::Text => Arc::new(StringArray::try_from_binary(contents)?),
            Self::RawText | Self::Bytes | Self::TypedBytes | Self::Opaque => Arc::new(contents),
        })
    }

    /// Serialises one value of a column that has this Writable's type, or holds its content.
    pub(super) fn write(self, column: &ArrayRef, row: usize, out: &mut Vec<u8>) {
        match self {
            _ if let Some(contents) = column.as_binary_opt::<i32>() => {
                let content = contents.value(row);
                match self {
                    Self::RawText => write_length(content.len(), out),
                    Self::Bytes | Self::TypedBytes => out.extend((content.len() as u32).to_be_bytes()),
                    _ => {}
                }
                out.extend_from_slice(content);
            }
            Self::Boolean => out.push(column.as_boolean().value(row).into()),
            Self::Byte => out.extend(column.as_primitive::<Int8Type>().value(row).to_be_bytes()),
            Self::Short => out.extend(column.as_primitive::<Int16Type>().value(row).to_be_bytes()),
            Self::Int => out.extend(column.as_primitive::<Int32Type>().value(row).to_be_bytes()),
            Self::Long => out.extend(column.as_primitive::<Int64Type>().value(row).to_be_bytes()),
            Self::Float => out.extend(column.as_primitive::<Float32Type>().value(row).to_be_bytes()),
            Self::Double => out.extend(column.as_primitive::<Float64Type>().value(row).to_be_bytes()),
            Self::Text => write_text(column.as_string::<i32>().value(row).as_bytes(), out),
            _ => {}
        }
    }
}
