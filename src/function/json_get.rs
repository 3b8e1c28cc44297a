//! `json_get(text, path)`: one value from a JSON document, as text.

use std::sync::Arc;

use arrow::array::{AsArray, StringViewBuilder};
use arrow::datatypes::DataType;
use datafusion_common::{DataFusionError, Result, exec_datafusion_err};
use datafusion_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility};

use crate::columns::json::{Cursor, Invalid, unquote};
use crate::error::excerpt;

pub(super) fn function() -> Arc<ScalarUDF> {
    Arc::new(JsonGet(Signature::exact(vec![DataType::Utf8View; 2], Volatility::Immutable)).into())
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct JsonGet(Signature);

impl ScalarUDFImpl for JsonGet {
    fn name(&self) -> &str {
        "json_get"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Utf8View)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let (documents, paths) = (call.args[0].to_array(call.number_rows)?, call.args[1].to_array(call.number_rows)?);
        let (mut values, mut parsed) = (StringViewBuilder::with_capacity(call.number_rows), ("$", Vec::new()));
        for (document, path) in documents.as_string_view().iter().zip(paths.as_string_view()) {
            let Some((document, path)) = document.zip(path) else {
                values.append_null();
                continue;
            };
            if path != parsed.0 {
                parsed = (
                    path,
                    parse_path(path).ok_or_else(|| {
                        exec_datafusion_err!(
                            "`{}` is not a JSON path; write it like $.items[0].name",
                            excerpt(path.as_bytes())
                        )
                    })?,
                );
            }
            let invalid = |Invalid(problem)| -> DataFusionError {
                exec_datafusion_err!("cannot read `{}`: {problem}", excerpt(document.as_bytes()))
            };
            values.append_option(
                find(document, &parsed.1).and_then(|value| value.map(unquote).transpose()).map_err(invalid)?,
            );
        }
        Ok(ColumnarValue::Array(Arc::new(values.finish())))
    }
}

/// The keys and indexes of a path such as `$.a."b.c"[0]`. The `$.` is optional.
fn parse_path(path: &str) -> Option<Vec<&str>> {
    let (mut steps, mut rest) = (
        Vec::new(),
        path.strip_prefix('$').filter(|rest| rest.is_empty() || rest.starts_with(['.', '['])).unwrap_or(path),
    );
    while !rest.is_empty() {
        let (step, after) = if let Some(index) = rest.strip_prefix('[') {
            index.split_once(']').filter(|(index, _)| index.parse::<usize>().is_ok())?
        } else {
            let key = rest.strip_prefix('.').unwrap_or(rest);
            match key.strip_prefix('"') {
                Some(quoted) => quoted.split_once('"')?,
                None => Some(key.split_at(key.find(['.', '[']).unwrap_or(key.len())))
                    .filter(|(key, _)| !["", "*"].contains(key))?,
            }
        };
        steps.push(step);
        rest = after;
    }
    Some(steps)
}

/// The JSON text at the end of `steps`, if there is any. The whole document is checked on the way.
fn find<'a>(document: &'a str, steps: &[&str]) -> Result<Option<&'a str>, Invalid> {
    let mut found = None;
    match (steps.split_first(), document.trim_ascii_start().as_bytes().first()) {
        (Some((step, _)), Some(b'{')) => Cursor::new(document)
            .members(|key| Ok(key == *step), |is_it, value| found = found.or(value.filter(|_| is_it)))?,
        (Some((step, _)), Some(b'[')) => {
            let mut elements = Vec::new();
            Cursor::new(document).elements(|value| elements.push(value))?;
            found = step.parse().ok().and_then(|index: usize| *elements.get(index)?);
        }
        (step, _) => return Ok(Cursor::new(document).document()?.filter(|_| step.is_none())),
    }
    match (found, &steps[1..]) {
        (Some(value), rest @ [_, ..]) => find(value, rest),
        _ => Ok(found),
    }
}
