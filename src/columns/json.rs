//! Columns to JSON and back. Bytes are base64, timestamps RFC 3339, and NaN and the infinities strings.

use std::borrow::Cow;
use std::io::Write;
use std::sync::{Arc, LazyLock};

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, Float64Array, ListArray, MapArray, RecordBatch, StringViewArray,
    StringViewBuilder, StructArray,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::datatypes::{DataType, FieldRef, Fields, Float64Type};
use arrow::error::ArrowError;
use arrow::json::writer::{
    Encoder, EncoderFactory, EncoderOptions, LineDelimited, NullableEncoder, WriterBuilder, make_encoder,
};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiter::{Jiter, JiterError, Peek};

use super::cast;
use super::parse::{Misfit, parse_strings};
use crate::error::{Result, excerpt, unknown};

/// Writes an object for each row, one on each line.
pub(crate) fn write_lines(rows: &RecordBatch, out: &mut impl Write) -> Result<()> {
    let builder = WriterBuilder::new().with_explicit_nulls(true).with_timestamp_format(TIMESTAMP.to_owned());
    Ok(builder.with_encoder_factory(Arc::new(Encoders)).build::<_, LineDelimited>(out).write(rows)?)
}

/// RFC 3339 needs an offset, so a timestamp with no zone is written as if in UTC.
const TIMESTAMP: &str = "%Y-%m-%dT%H:%M:%S%.fZ";

/// The JSON text of each value.
pub(crate) fn to_texts(field: &FieldRef, column: &dyn Array) -> Result<StringViewArray> {
    let options = EncoderOptions::default()
        .with_explicit_nulls(true)
        .with_timestamp_format(TIMESTAMP.to_owned())
        .with_encoder_factory(Arc::new(Encoders));
    let mut encoder = make_encoder(field, column, &options)?;
    let text = |row| {
        let mut bytes = Vec::new();
        column
            .is_valid(row)
            .then(|| encoder.encode(row, &mut bytes))
            .map(|()| String::from_utf8_lossy(&bytes).into_owned())
    };
    Ok((0..column.len()).map(text).collect())
}

/// Arrow would write bytes in hexadecimal, and numbers that JSON lacks as null.
#[derive(Debug)]
struct Encoders;

struct Floats<'a> {
    values: Float64Array,
    /// Arrow's, so that a number is written the same whatever stands beside it.
    finite: NullableEncoder<'a>,
}

struct Base64(BinaryArray);

impl EncoderFactory for Encoders {
    fn make_default_encoder<'a>(
        &self,
        field: &'a FieldRef,
        column: &'a dyn Array,
        _: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        let encoder: Box<dyn Encoder> = match column.data_type() {
            bytes if bytes.is_binary() => {
                Box::new(Base64(arrow::compute::cast(column, &DataType::Binary)?.as_binary().clone()))
            }
            float if float.is_floating() => {
                let floats = arrow::compute::cast(column, &DataType::Float64)?.as_primitive::<Float64Type>().clone();
                if floats.iter().flatten().all(f64::is_finite) {
                    return Ok(None);
                }
                static PLAIN: LazyLock<EncoderOptions> = LazyLock::new(EncoderOptions::default);
                Box::new(Floats { values: floats, finite: make_encoder(field, column, &PLAIN)? })
            }
            _ => return Ok(None),
        };
        Ok(Some(NullableEncoder::new(encoder, column.nulls().cloned())))
    }
}

impl Encoder for Floats<'_> {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        match self.values.value(row) {
            f64::INFINITY => out.extend(b"\"Infinity\""),
            f64::NEG_INFINITY => out.extend(b"\"-Infinity\""),
            value if value.is_nan() => out.extend(b"\"NaN\""),
            _ => self.finite.encode(row, out),
        }
    }
}

impl Encoder for Base64 {
    fn encode(&mut self, row: usize, out: &mut Vec<u8>) {
        out.extend_from_slice(format!("\"{}\"", STANDARD.encode(self.0.value(row))).as_bytes());
    }
}

/// Walks JSON text, and gives parts of it as they are written.
pub(crate) struct Cursor<'a> {
    text: &'a str,
    parser: Jiter<'a>,
}

/// What is wrong with some JSON.
pub(crate) struct Invalid(pub String);

impl From<JiterError> for Invalid {
    fn from(error: JiterError) -> Self {
        Self(format!("it is not the JSON that was expected: {error}"))
    }
}

impl<'a> Cursor<'a> {
    pub(crate) fn new(text: &'a str) -> Self {
        // Python writes NaN without quotes.
        Self { text, parser: Jiter::new(text.as_bytes()).with_allow_inf_nan() }
    }

    /// The text of the next value; `None` for null.
    fn value(&mut self) -> Result<Option<&'a str>, Invalid> {
        let (first, start) = (self.parser.peek()?, self.parser.current_index());
        self.parser.known_skip(first)?;
        Ok((first != Peek::Null).then(|| &self.text[start..self.parser.current_index()]))
    }

    /// The text of the whole document, without the space around it.
    pub(crate) fn document(mut self) -> Result<Option<&'a str>, Invalid> {
        let value = self.value()?;
        self.parser.finish()?;
        Ok(value)
    }

    /// Calls `find` with each key of an object, and `take` with what it found and the key's value.
    pub(crate) fn members<K>(
        mut self,
        mut find: impl FnMut(&str) -> Result<K, Invalid>,
        mut take: impl FnMut(K, Option<&'a str>),
    ) -> Result<(), Invalid> {
        let mut key = self.parser.next_object()?.map(&mut find).transpose()?;
        while let Some(found) = key {
            take(found, self.value()?);
            key = self.parser.next_key()?.map(&mut find).transpose()?;
        }
        Ok(self.parser.finish()?)
    }

    /// Calls `take` with each element of an array.
    pub(crate) fn elements(mut self, mut take: impl FnMut(Option<&'a str>)) -> Result<(), Invalid> {
        let mut next = self.parser.next_array()?;
        while next.is_some() {
            take(self.value()?);
            next = self.parser.array_step()?;
        }
        Ok(self.parser.finish()?)
    }
}

/// The content of a JSON string, or the text of any other value.
pub(crate) fn unquote(value: &str) -> Result<Cow<'_, str>, Invalid> {
    Ok(match value.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(inner) if inner.contains('\\') => Jiter::new(value.as_bytes()).next_str()?.to_owned().into(),
        inner => inner.unwrap_or(value).into(),
    })
}

/// Reads a column from the JSON text of each value. Unlike Arrow's reader, it never rounds or drops anything.
pub(crate) fn from_texts(texts: &[Option<&str>], data_type: &DataType) -> Result<ArrayRef, Misfit> {
    from_texts_with(texts, data_type, &by_casting)
}

/// Reads the values of a type that has no children.
type Scalars<'a> = &'a dyn Fn(&[Option<&str>], &DataType) -> Result<ArrayRef, Misfit>;

fn by_casting(texts: &[Option<&str>], data_type: &DataType) -> Result<ArrayRef, Misfit> {
    from_scalars(texts, data_type, parse_strings)
}

pub(crate) fn from_texts_with(
    texts: &[Option<&str>],
    data_type: &DataType,
    scalars: Scalars,
) -> Result<ArrayRef, Misfit> {
    let nulls = || Some(texts.iter().map(Option::is_some).collect::<NullBuffer>());
    let whole_column = |error: ArrowError| Misfit { row: 0, problem: error.to_string() };
    match data_type {
        DataType::Struct(fields) => Ok(Arc::new(
            StructArray::try_new_with_length(
                fields.clone(),
                from_objects_with(texts, fields, scalars)?,
                nulls(),
                texts.len(),
            )
            .map_err(whole_column)?,
        )),
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            let mut elements = Vec::new();
            let offsets =
                flatten(texts, |cursor| cursor.elements(|element| elements.push(element)).map(|()| elements.len()))?;
            let values =
                from_texts_with(&elements, item.data_type(), scalars).map_err(|misfit| misfit.within(&offsets))?;
            let list = ListArray::try_new(item.clone(), offsets, values, nulls()).map_err(whole_column)?;
            cast(&list, data_type).map_err(|error| Misfit { row: 0, problem: error.to_string() })
        }
        DataType::Map(entry, is_sorted) => {
            let DataType::Struct(pair) = entry.data_type() else {
                return Err(Misfit { row: 0, problem: "the map has no entries".into() });
            };
            let (mut keys, mut values) = (StringViewBuilder::new(), Vec::new());
            let offsets = flatten(texts, |cursor| {
                let take = |key: String, value| {
                    keys.append_value(key);
                    values.push(value);
                };
                cursor.members(|key| Ok(key.to_owned()), take).map(|()| values.len())
            })?;
            let columns = [
                parse_strings(&keys.finish(), pair[0].data_type()),
                from_texts_with(&values, pair[1].data_type(), scalars),
            ];
            let columns = columns.into_iter().collect::<Result<_, _>>().map_err(|misfit| misfit.within(&offsets))?;
            let entries = StructArray::try_new(pair.clone(), columns, None).map_err(whole_column)?;
            Ok(Arc::new(MapArray::try_new(entry.clone(), offsets, entries, nulls(), *is_sorted).map_err(whole_column)?))
        }
        scalar => scalars(texts, scalar),
    }
}

/// Has `parse` read the content of strings, and the text of other values.
pub(crate) fn from_scalars(
    texts: &[Option<&str>],
    data_type: &DataType,
    parse: fn(&StringViewArray, &DataType) -> Result<ArrayRef, Misfit>,
) -> Result<ArrayRef, Misfit> {
    let mut strings = StringViewBuilder::with_capacity(texts.len());
    for (row, text) in texts.iter().enumerate() {
        strings.append_option(text.map(unquote).transpose().map_err(|Invalid(problem)| Misfit { row, problem })?);
    }
    let strings = strings.finish();
    if data_type.is_binary() {
        super::parse::decode_bytes(&strings, data_type, "base64", |text| STANDARD.decode(text).ok())
    } else {
        parse(&strings, data_type)
    }
}

/// Reads a column for each field from JSON objects. A field that an object lacks is null.
pub(crate) fn from_objects(texts: &[Option<&str>], fields: &Fields) -> Result<Vec<ArrayRef>, Misfit> {
    from_objects_with(texts, fields, &by_casting)
}

fn from_objects_with(texts: &[Option<&str>], fields: &Fields, scalars: Scalars) -> Result<Vec<ArrayRef>, Misfit> {
    let mut columns = vec![vec![None; texts.len()]; fields.len()];
    let mut last_rows = vec![None; fields.len()];
    for (row, text) in texts.iter().enumerate().filter_map(|(row, text)| Some((row, (*text)?))) {
        // Objects tend to have their keys in one order, so the next field is tried first.
        let mut next = 0;
        let find = |key: &str| {
            let position = (next..fields.len()).chain(0..next).find(|position| fields[*position].name() == key);
            let position = position.ok_or_else(|| {
                Invalid(
                    unknown("field", &excerpt(key.as_bytes()), fields.iter().map(|field| field.name().as_str()))
                        .to_string(),
                )
            })?;
            if last_rows[position].replace(row) == Some(row) {
                return Err(Invalid(format!("the field `{}` is there twice", excerpt(key.as_bytes()))));
            }
            next = position + 1;
            Ok(position)
        };
        Cursor::new(text)
            .members(find, |position, value| columns[position][row] = value)
            .map_err(|Invalid(problem)| Misfit { row, problem })?;
    }
    let column = |(texts, field): (&Vec<Option<&str>>, &FieldRef)| {
        from_texts_with(texts, field.data_type(), scalars).map_err(|misfit| misfit.in_column(field.name()))
    };
    columns.iter().zip(fields).map(column).collect()
}

/// Where the items of each value end. `read` gathers a value's items, and returns how many there are so far.
fn flatten<'a>(
    texts: &[Option<&'a str>],
    mut read: impl FnMut(Cursor<'a>) -> Result<usize, Invalid>,
) -> Result<OffsetBuffer<i32>, Misfit> {
    let mut offsets = vec![0];
    for (row, text) in texts.iter().enumerate() {
        let end =
            text.map(|text| read(Cursor::new(text))).transpose().map_err(|Invalid(problem)| Misfit { row, problem })?;
        offsets.push(end.map_or(offsets[row], |end| end as i32));
    }
    Ok(OffsetBuffer::new(offsets.into()))
}

#[cfg(test)]
mod tests {
    use arrow::array::Float32Array;

    use super::*;

    #[test]
    fn a_nan_does_not_change_how_its_neighbours_are_written() {
        let column: ArrayRef = Arc::new(Float32Array::from(vec![0.1, f32::NAN]));
        let mut text = Vec::new();
        write_lines(&RecordBatch::try_from_iter([("x", column)]).unwrap(), &mut text).unwrap();
        assert_eq!(String::from_utf8(text).unwrap(), "{\"x\":0.1}\n{\"x\":\"NaN\"}\n");
    }
}
