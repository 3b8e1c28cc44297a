//! Serde values to and from columns.
//!
//! A value whose fields are all numbers, booleans and strings goes through the small serializers here,
//! which the compiler folds into the user's own loop. Anything deeper goes through `serde_arrow`.

mod read;
mod write;

use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_arrow::schema::{SchemaLike, TracingOptions};
use serde_arrow::utils::Item;

pub(super) use self::read::{Binding, Rows};
pub(super) use self::write::Writer;
use crate::error::{Error, Result};

/// A value that a component gives. Deriving `Serialize` and `Deserialize` is all that it takes.
///
/// Its fields may be numbers, booleans, strings, enums without data, `Option`s, `Vec`s, maps and other structs.
pub trait Record: Serialize + DeserializeOwned + 'static {}

impl<T: Serialize + DeserializeOwned + 'static> Record for T {}

/// The columns that a Rust type stands for.
struct Shape {
    /// The type as one column.
    whole: FieldRef,
    /// A struct's fields, a lone value, or nothing for `()`.
    fields: Vec<FieldRef>,
    /// Whether the fields have names of the user's choosing.
    is_named: bool,
    is_flat: bool,
}

impl Shape {
    fn of<T: DeserializeOwned>() -> Result<Self> {
        let options =
            TracingOptions::default().allow_null_fields(true).map_as_struct(false).enums_without_data_as_strings(true);
        let options = options.sequence_as_large_list(false).strings_as_large_utf8(false).bytes_as_large_binary(false);
        let traced = Vec::<FieldRef>::from_type::<Item<T>>(options.from_type_budget(10_000));
        let whole = traced
            .map_err(|error| {
                Error::refused(format!("cannot tell the columns of {}: {error}", std::any::type_name::<T>()))
            })?
            .remove(0);
        let (fields, is_named) = match whole.data_type() {
            DataType::Null => (Vec::new(), false),
            // A tuple is traced as a struct with numbers for names.
            DataType::Struct(fields) if !whole.is_nullable() => {
                (fields.to_vec(), fields.first().is_some_and(|first| first.name() != "0"))
            }
            _ => (vec![Arc::clone(&whole)], false),
        };
        let is_flat = fields
            .iter()
            .map(|field| field.data_type())
            .all(|kind| kind.is_numeric() || matches!(kind, DataType::Boolean | DataType::Utf8));
        Ok(Self { whole, fields, is_named, is_flat })
    }

    fn is_lone_value(&self) -> bool {
        matches!(&self.fields[..], [only] if Arc::ptr_eq(only, &self.whole))
    }
}

/// The columns that a struct names; `None` for any other type.
pub(super) fn field_names<T: DeserializeOwned>() -> Option<Vec<String>> {
    Shape::of::<T>()
        .ok()
        .filter(|shape| shape.is_named)
        .map(|shape| shape.fields.iter().map(|field| field.name().clone()).collect())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::fmt::Debug;

    use arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch};
    use serde::Deserialize;

    use super::*;

    #[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
    struct Id(u16);

    #[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
    struct Flat {
        id: Id,
        #[serde(rename = "Name", skip_serializing_if = "Option::is_none")]
        name: Option<String>,
        big: u64,
        ratio: f32,
        is_set: bool,
    }

    #[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
    enum Kind {
        Small,
        Large,
    }

    #[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
    struct Deep {
        kind: Kind,
        inner: Option<Flat>,
        list: Vec<i32>,
        map: BTreeMap<String, f64>,
    }

    fn round_trip<T: Record + Clone + PartialEq + Debug>(records: &[T]) {
        let (mut writer, mut found) = (Writer::<T>::new().unwrap(), Vec::new());
        let binding = Binding::<T>::of_all(&writer.schema()).unwrap();
        let mut read = |batch: RecordBatch| {
            let mut rows = binding.rows(batch.columns(), batch.num_rows())?;
            (0..batch.num_rows()).try_for_each(|row| rows.take(row).map(|record| found.push(record)))
        };
        let many: Vec<T> = records.iter().cycle().take(9000).cloned().collect();
        many.iter().for_each(|record| writer.write(record, &mut read).unwrap());
        writer.flush(&mut read).unwrap();
        assert!(found == many, "{:?}", &found[..records.len()]);
    }

    #[test]
    fn values_come_back_as_they_went_in() {
        let flat = Flat { id: Id(7), name: Some("é".into()), big: u64::MAX, ratio: 0.1, is_set: true };
        round_trip(&[flat.clone(), Flat { name: None, ..flat.clone() }]);
        let deep =
            Deep { kind: Kind::Large, inner: Some(flat), list: vec![1, 2], map: BTreeMap::from([("k".into(), 1.5)]) };
        round_trip(&[deep.clone(), Deep { kind: Kind::Small, inner: None, list: vec![], ..deep }]);
        round_trip(&[Some(-1i8), None]);
        round_trip(&[(1i64, "a".to_owned())]);
        round_trip(&[(1i64, vec![true])]);
        round_trip(&[vec!["a".to_owned()], vec![]]);
        round_trip(&[()]);
    }

    #[test]
    fn a_value_that_does_not_fit_its_field_is_an_error() {
        fn read<T: DeserializeOwned + Debug + 'static>(column: ArrayRef) -> String {
            let batch = RecordBatch::try_from_iter([("n", column)]).unwrap();
            Binding::<T>::new(&batch.schema(), &[0], &[])
                .and_then(|binding| binding.rows(batch.columns(), 1)?.take(0))
                .unwrap_err()
                .to_string()
        }
        assert!(read::<i64>(Arc::new(Int64Array::from(vec![None]))).contains("column `n` has a null"));
        assert!(read::<u8>(Arc::new(Int64Array::from(vec![256]))).contains("256"));
        assert!(read::<i64>(Arc::new(Float64Array::from(vec![1.5]))).contains("1.5 cannot be held exactly"));
        assert!(read::<Flat>(Arc::new(Int64Array::from(vec![1]))).contains("unknown column `id`"));
    }
}
