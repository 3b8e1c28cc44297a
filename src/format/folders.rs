//! `name=value` folders, as Hive, Spark, DuckDB, Polars and pyarrow write and read them.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringViewArray, UInt32Array};
use arrow::datatypes::{DataType, Field, Schema};
use indexmap::IndexMap;
use percent_encoding::percent_decode_str;

use super::cells::Typing;
use super::cells::guess::{self, Guess};
use super::columns::as_virtual;
use crate::columns::parse::parse_exactly;
use crate::columns::{batch, cast};
use crate::error::{Error, Result, excerpt};
use crate::store::FileInfo;

const NULL: &str = "__HIVE_DEFAULT_PARTITION__";
const LONGEST_NAME: usize = 255;

/// The folder for a value.
pub(crate) fn folder_name(column: &str, value: Option<&str>) -> Result<String> {
    // Other scripts stay as they are, since Hive would decode their bytes one by one.
    fn escape(text: &str, escapes_first: bool) -> String {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.~".contains(c) || !(c.is_ascii() || c.is_control());
        let character = |(at, c): (usize, char)| match is_plain(c) && !(at == 0 && escapes_first) {
            true => c.to_string(),
            false => c.to_string().bytes().map(|byte| format!("%{byte:02X}")).collect(),
        };
        text.char_indices().map(character).collect()
    }
    // A folder that starts like that would be hidden, and DuckDB too takes `null` for null.
    let name = escape(column, column.starts_with(['_', '.']));
    let text =
        value.map_or(NULL.to_owned(), |value| escape(value, value == NULL || value.eq_ignore_ascii_case("null")));
    if name.len() + 1 + text.len() > LONGEST_NAME {
        return Err(Error::bad_input(format!(
            "the value `{}` of `{column}` makes a folder name of over {LONGEST_NAME} bytes; partition by a shorter one",
            excerpt(value.unwrap_or_default().as_bytes())
        )));
    }
    Ok(format!("{name}={text}"))
}

/// The column and the value that a folder's name gives.
pub(crate) fn parse_folder(folder: &str) -> Option<(Cow<'_, str>, Option<Cow<'_, str>>)> {
    let decode = |text| percent_decode_str(text).decode_utf8().unwrap_or(Cow::Borrowed(text));
    let (name, value) = folder.split_once('=').filter(|(name, _)| !name.is_empty())?;
    Some((decode(name), (value != NULL).then(|| decode(value))))
}

/// The value of a column for one file: that of the deepest folder that names it.
pub(super) fn value_of(file: &FileInfo, column: &Field) -> Result<ArrayRef> {
    let folders = file.url.folders().filter_map(parse_folder);
    let value =
        folders.filter(|(name, _)| name.eq_ignore_ascii_case(column.name())).last().and_then(|(_, value)| value);
    let value = value.filter(|value| !value.is_empty() || column.data_type().is_string());
    parse_exactly(&StringViewArray::from_iter([value]), column.data_type()).map_err(|misfit| {
        Error::bad_input(format!("the folder `{}=` above {}: {}", column.name(), file.url, misfit.problem))
    })
}

/// The columns that the folders give, with a row for each file.
///
/// One that the job's `paths` spell out and that is the same for every file is virtual, like `_file`.
pub(crate) fn table(files: &[FileInfo], paths: &[String], typing: &Typing) -> Result<RecordBatch> {
    let neighbours: Vec<&[FileInfo]> = files.chunk_by(|a, b| a.url.folders().eq(b.url.folders())).collect();
    let folder_of_each: UInt32Array =
        (0..).zip(&neighbours).flat_map(|(folder, files)| std::iter::repeat_n(folder, files.len())).collect();
    let mut names = IndexMap::<String, (Cow<str>, &str)>::new();
    for folder in neighbours.iter().flat_map(|files| files[0].url.folders()) {
        if let Some((name, _)) = parse_folder(folder) {
            names.entry(name.to_ascii_lowercase()).or_insert((name, folder));
        }
    }
    let declared = typing.of_each(names.values().map(|(name, _)| &**name));
    let (mut fields, mut columns) = (Vec::new(), Vec::new());
    for ((name, folder), declared) in names.values().zip(declared) {
        let values_as = |data_type: DataType| {
            let column = Field::new(&**name, data_type, true);
            let values = neighbours.iter().map(|files| value_of(&files[0], &column)).collect::<Result<Vec<_>>>()?;
            let values = crate::columns::concat(&values)?;
            Ok::<_, Error>(arrow::compute::take(&values, &folder_of_each, None)?)
        };
        let texts = values_as(DataType::Utf8View)?;
        let column = match declared {
            Some(declared) => values_as(declared.data_type.clone())?,
            None => typed(texts.as_string_view()).filter(|_| typing.infer).unwrap_or(texts.clone()),
        };
        let is_spelt = paths.iter().any(|path| path.split('/').any(|segment| segment == *folder));
        let is_constant =
            texts.as_string_view().iter().all(|text| text == texts.as_string_view().iter().next().flatten());
        let field = Field::new(&**name, column.data_type().clone(), true);
        fields.push(if is_spelt && is_constant { as_virtual(field) } else { field });
        columns.push(column);
    }
    batch(&Arc::new(Schema::new(fields)), columns, files.len())
}

/// The values in a type that prints each as it is written, if there is one.
fn typed(texts: &StringViewArray) -> Option<ArrayRef> {
    let mut guess = Guess::default();
    texts.iter().flatten().for_each(|text| guess.observe(text.as_bytes()));
    let values = guess::parse_strings(&texts.iter().collect::<Vec<_>>(), &guess.data_type()).ok()?;
    let printed = cast(&values, &DataType::Utf8View).ok()?;
    (!values.data_type().is_null() && printed.as_string_view() == texts).then_some(values)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_value_comes_back_from_its_folder() {
        let values = ["", "a/b", "..", "007", "50%25", "a=b c+d", "水車", NULL, "NULL", "\n\u{85}", "a\\b:*?"];
        for value in values.map(Some).into_iter().chain([None]) {
            let folder = folder_name("_a=b", value).unwrap();
            assert!(!folder.starts_with(['_', '.']) && !folder.contains(['/', '\\', '\n']), "{folder}");
            let (name, found) = parse_folder(&folder).unwrap();
            assert_eq!((&*name, found.as_deref()), ("_a=b", value));
        }
    }
}
