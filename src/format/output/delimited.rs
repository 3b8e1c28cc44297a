//! Writes CSV, TSV and plain text. Arrow's own writer cannot tell null from the empty string, or print nested values.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, RecordBatch, StringArray, UInt32Array};
use arrow::datatypes::{DataType, FieldRef, SchemaRef};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use memchr::memmem;

use super::LineFormat;
use crate::columns::{cast, gather, json};
use crate::error::{Error, Result, excerpt};
use crate::format::csv::punctuation;
use crate::format::lines::BYTE_ORDER_MARK;
use crate::job::Output;

/// A spreadsheet runs text that starts with one of these as a formula.
const FORMULA_STARTS: &[u8] = b"=+-@\t\r";

pub(crate) struct Delimited {
    delimiter: Vec<u8>,
    quote: Option<u8>,
    null: Vec<u8>,
    header: bool,
    /// Whether it is `text`, where bytes are written as they are and the last field may hold the delimiter.
    is_plain: bool,
    is_for_spreadsheet: bool,
}

/// One column as text.
struct Fields {
    values: BinaryArray,
    /// Whether any value may need more than a copy.
    needs_care: bool,
    is_text: bool,
}

impl Delimited {
    pub(crate) fn quoted(output: &Output, default_delimiter: u8) -> Result<Self> {
        let (delimiter, quote) = punctuation(output.delimiter.as_deref(), output.quote.as_deref())?;
        let delimiter = vec![delimiter.unwrap_or(default_delimiter)];
        let (null, header) = (output.null.clone().unwrap_or_default().into(), output.header.unwrap_or(true));
        Self { delimiter, quote, null, header, is_plain: false, is_for_spreadsheet: output.spreadsheet }.checked()
    }

    pub(super) fn plain(output: &Output) -> Result<Self> {
        let delimiter = output.delimiter.as_deref().unwrap_or("\t").into();
        let (null, header) = (output.null.as_deref().unwrap_or("\\N").into(), output.header.unwrap_or(false));
        Self { delimiter, quote: None, null, header, is_plain: true, is_for_spreadsheet: false }.checked()
    }

    fn checked(self) -> Result<Self> {
        if self.delimiter.is_empty() {
            return Err(Error::refused("`delimiter` is empty").at("delimiter"));
        }
        if self.has_special(&self.null, true) {
            return Err(Error::refused("`null` cannot hold the delimiter, a quote or a line end").at("null"));
        }
        Ok(self)
    }

    fn has_special(&self, text: &[u8], minds_delimiter: bool) -> bool {
        memchr::memchr3(b'\n', b'\r', self.quote.unwrap_or(b'\n'), text).is_some()
            || (minds_delimiter && memmem::find(text, &self.delimiter).is_some())
    }

    fn fields(&self, field: &FieldRef, column: &ArrayRef) -> Result<Fields> {
        let text = match column.data_type() {
            DataType::Utf8View => gather::take(column, &UInt32Array::from_iter_values(0..column.len() as u32))?,
            nested if nested.is_nested() => Arc::new(json::to_texts(field, column)?),
            bytes if bytes.is_binary() && self.is_plain => column.clone(),
            bytes if bytes.is_binary() => {
                let hexadecimal = ArrayFormatter::try_new(column, &FormatOptions::new())?;
                let value = |row| column.is_valid(row).then(|| hexadecimal.value(row).to_string());
                Arc::new((0..column.len()).map(value).collect::<StringArray>())
            }
            _ => cast(column, &DataType::Utf8)?,
        };
        let values = cast(&text, &DataType::Binary)?.as_binary::<i32>().clone();
        let all = &values.value_data()[values.offsets()[0] as usize..values.offsets()[values.len()] as usize];
        let is_text = column.data_type().is_string();
        let needs_care = self.has_special(all, true)
            || (is_text && (self.is_for_spreadsheet || memmem::find(all, BYTE_ORDER_MARK).is_some()));
        Ok(Fields { values, needs_care, is_text })
    }

    /// Writes a value that may need quotes. `is_last` tells that it ends the line.
    fn write_carefully(&self, value: &[u8], is_text: bool, is_last: bool, out: &mut Vec<u8>) -> Result<(), ()> {
        let is_formula =
            self.is_for_spreadsheet && is_text && value.first().is_some_and(|it| FORMULA_STARTS.contains(it));
        let is_ambiguous = self.has_special(value, !(self.is_plain && is_last)) || value == self.null;
        let is_fragile = value.trim_ascii().is_empty() || value.starts_with(BYTE_ORDER_MARK);
        match self.quote {
            Some(quote) if is_ambiguous || is_fragile || is_formula => {
                out.push(quote);
                out.extend(is_formula.then_some(b'\''));
                value.iter().for_each(|byte| out.extend(std::iter::repeat_n(byte, 1 + usize::from(*byte == quote))));
                out.push(quote);
            }
            None if is_ambiguous => return Err(()),
            _ => out.extend(is_formula.then_some(&b'\'').into_iter().chain(value)),
        }
        Ok(())
    }

    fn unwritable(&self, column: &str, value: &[u8]) -> Error {
        let (problem, remedy) = match value == self.null {
            true => ("is the text for null", "set another `null`"),
            false => ("holds the delimiter or a line end", "replace those"),
        };
        Error::bad_input(format!(
            "the value `{}` in column `{column}` {problem}, and the output has no quotes; {remedy}, or write csv or jsonl",
            excerpt(value)
        ))
    }
}

impl LineFormat for Delimited {
    fn top(&self, schema: &SchemaRef, out: &mut Vec<u8>) -> Result<()> {
        out.extend(if self.is_for_spreadsheet { BYTE_ORDER_MARK } else { b"" });
        for (index, field) in schema.fields().iter().enumerate().filter(|_| self.header) {
            let (name, is_last) = (field.name(), index + 1 == schema.fields().len());
            // Readers find the delimiter in the header, so a name must not show them another.
            match self
                .quote
                .map(char::from)
                .filter(|_| name.contains([',', ';', '\t', '|']) && !self.is_for_spreadsheet)
            {
                Some(quote) => {
                    out.extend(format!("{quote}{}{quote}", name.replace(quote, &format!("{quote}{quote}"))).bytes())
                }
                None => self
                    .write_carefully(name.as_bytes(), true, is_last, out)
                    .map_err(|()| self.unwritable(name, name.as_bytes()))?,
            }
            out.extend(if is_last { b"\n" } else { &self.delimiter[..] });
        }
        Ok(())
    }

    fn write(&self, rows: &RecordBatch, out: &mut Vec<u8>) -> Result<()> {
        let schema = rows.schema_ref();
        let columns = schema.fields().iter().zip(rows.columns()).map(|(field, column)| self.fields(field, column));
        let columns: Vec<Fields> = columns.collect::<Result<_>>()?;
        for row in 0..rows.num_rows() {
            for (index, Fields { values, needs_care, is_text }) in columns.iter().enumerate() {
                let (value, is_last) = (values.value(row), index + 1 == columns.len());
                if values.is_null(row) {
                    out.extend_from_slice(&self.null);
                } else if *needs_care
                    || value.len() == self.null.len()
                    || value.first().is_none_or(|first| *first == b' ')
                {
                    let written = self.write_carefully(value, *is_text, is_last, out);
                    written.map_err(|()| self.unwritable(schema.field(index).name(), value))?;
                } else {
                    out.extend_from_slice(value);
                }
                match self.delimiter[..] {
                    _ if is_last => out.push(b'\n'),
                    [byte] => out.push(byte),
                    _ => out.extend_from_slice(&self.delimiter),
                }
            }
        }
        Ok(())
    }
}
