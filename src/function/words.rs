//! `words(text)`: the list of a string's words.

use std::sync::Arc;

use arrow::array::{Array, AsArray, ListArray};
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion_common::Result;
use datafusion_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility};

use crate::columns::text::split_words;

pub(super) fn function() -> Arc<ScalarUDF> {
    Arc::new(Words(Signature::exact(vec![DataType::Utf8View], Volatility::Immutable)).into())
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Words(Signature);

fn item() -> FieldRef {
    Arc::new(Field::new_list_field(DataType::Utf8View, true))
}

impl ScalarUDFImpl for Words {
    fn name(&self) -> &str {
        "words"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::List(item()))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let strings = call.args[0].to_array(call.number_rows)?;
        let (words, offsets) = split_words(strings.as_string_view());
        Ok(ColumnarValue::Array(Arc::new(ListArray::try_new(
            item(),
            offsets,
            Arc::new(words),
            strings.nulls().cloned(),
        )?)))
    }
}
