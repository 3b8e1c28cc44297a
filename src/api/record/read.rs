//! Columns to serde values.

use std::marker::PhantomData;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Float64Array, Int64Array, StringViewArray, StructArray, UInt64Array,
};
use arrow::buffer::NullBuffer;
use arrow::compute::can_cast_types;
use arrow::datatypes::{DataType, FieldRef, SchemaRef};
use serde::de::value::Error as SerdeError;
use serde::de::{DeserializeOwned, DeserializeSeed, Deserializer, Error as _, SeqAccess, Visitor};
use serde_arrow::utils::Items;

use super::Shape;
use crate::columns::{cast, conform, names, schema_of, stored_type};
use crate::error::{Error, Result};
use crate::function::syntax::resolve;

/// Which columns fill the fields of a `T`.
pub(in crate::api) struct Binding<T> {
    shape: Shape,
    positions: Vec<usize>,
    /// Those columns, by their own names, in the types that they are read in.
    schema: SchemaRef,
    record: PhantomData<fn() -> T>,
}

impl<T: DeserializeOwned + 'static> Binding<T> {
    /// A struct may name the columns of `schema` at `own` or at `also`. A lone value or a tuple takes all of `own`.
    pub(in crate::api) fn new(schema: &SchemaRef, own: &[usize], also: &[usize]) -> Result<Self> {
        let (shape, type_name) = (Shape::of::<T>()?, std::any::type_name::<T>());
        let is_real = |position: &usize| !crate::format::columns::is_virtual(schema.field(*position));
        let positions: Vec<usize> = if shape.is_named {
            let choices = [own, also].concat();
            let find = |field: &FieldRef| Ok(choices[resolve(&schema.project(&choices)?, field.name())?]);
            shape.fields.iter().map(find).collect::<Result<_>>().map_err(|error| error.during(type_name))?
        } else {
            own.iter().copied().filter(|position| is_real(position) && !shape.fields.is_empty()).collect()
        };
        if positions.len() != shape.fields.len() {
            let list = names(&schema.project(&positions)?).collect::<Vec<_>>().join(", ");
            return Err(Error::refused(format!(
                "{type_name} cannot stand for the columns ({list}); use a struct with fields of their names"
            )));
        }
        let column = |(position, field): (&usize, &FieldRef)| {
            let (name, from) = (schema.field(*position).name(), schema.field(*position).data_type());
            let to = if shape.is_flat {
                flat_type(from, field.data_type())
            } else {
                all_nullable(&stored_type(field.data_type()))
            };
            match can_cast_types(from, &to) {
                true => Ok((name, to)),
                false => Err(Error::refused(format!(
                    "{type_name} cannot take column `{name}`, which is {from}, as {}",
                    field.data_type()
                ))),
            }
        };
        let schema = schema_of(positions.iter().zip(&shape.fields).map(column).collect::<Result<Vec<_>>>()?);
        Ok(Self { shape, positions, schema, record: PhantomData })
    }

    pub(in crate::api) fn of_all(schema: &SchemaRef) -> Result<Self> {
        Self::new(schema, &Vec::from_iter(0..schema.fields().len()), &[])
    }

    pub(in crate::api) fn positions(&self) -> &[usize] {
        &self.positions
    }

    pub(in crate::api) fn rows(&self, columns: &[ArrayRef], count: usize) -> Result<Rows<T>> {
        // A decimal is rounded to the nearest float, as a float field asks; nothing else is.
        let prepare = |(position, field): (&usize, &FieldRef)| match columns[*position].data_type() {
            decimal if decimal.is_decimal() && field.data_type().is_floating() => {
                cast(&columns[*position], field.data_type())
            }
            _ => Ok(columns[*position].clone()),
        };
        let picked: Vec<ArrayRef> =
            self.positions.iter().zip(self.schema.fields()).map(prepare).collect::<Result<_>>()?;
        let picked = conform(&self.schema, &picked, count)?;
        if self.shape.is_flat {
            return Ok(Rows::Flat(
                names(&self.schema).zip(picked.columns()).map(|(name, column)| Column::new(name, column)).collect(),
            ));
        }
        let whole: ArrayRef = if self.shape.is_lone_value() {
            picked.column(0).clone()
        } else {
            let fields = self
                .shape
                .fields
                .iter()
                .zip(self.schema.fields())
                .map(|(named, typed)| typed.as_ref().clone().with_name(named.name()));
            Arc::new(StructArray::try_new(fields.collect(), picked.columns().to_vec(), None)?)
        };
        let field = self.shape.whole.as_ref().clone().with_data_type(whole.data_type().clone());
        let Items(records): Items<Vec<T>> =
            serde_arrow::from_arrow(&[Arc::new(field)], &[whole]).map_err(|error| unreadable::<T>(&error))?;
        Ok(Rows::Decoded(records.into_iter().map(Some).collect()))
    }
}

/// The type in which a column is read for a flat field. Serde narrows integers, and checks that they fit.
fn flat_type(column: &DataType, field: &DataType) -> DataType {
    match field {
        DataType::Utf8 => DataType::Utf8View,
        DataType::UInt64 if *column != DataType::Int64 => DataType::UInt64,
        integer if integer.is_integer() => DataType::Int64,
        float if float.is_floating() => DataType::Float64,
        other => other.clone(),
    }
}

/// A null in a field that cannot take one is then found by serde, which names it.
fn all_nullable(data_type: &DataType) -> DataType {
    let nullable = |field: &FieldRef| {
        Arc::new(field.as_ref().clone().with_nullable(true).with_data_type(all_nullable(field.data_type())))
    };
    match data_type {
        DataType::List(item) => DataType::List(nullable(item)),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(nullable).collect()),
        other => other.clone(),
    }
}

#[cold]
fn unreadable<T>(error: &dyn std::fmt::Display) -> Error {
    Error::failed(format!("cannot read a row as {}: {error}", std::any::type_name::<T>()))
}

/// The values of one batch.
pub(in crate::api) enum Rows<T> {
    Flat(Vec<Column>),
    Decoded(Vec<Option<T>>),
}

impl<T: DeserializeOwned> Rows<T> {
    /// Each row may be taken once.
    #[inline(always)]
    pub(in crate::api) fn take(&mut self, row: usize) -> Result<T> {
        match self {
            Self::Flat(columns) => T::deserialize(Cells { columns, row }).map_err(|error| unreadable::<T>(&error)),
            Self::Decoded(records) => records[row].take().ok_or_else(|| unreadable::<T>(&"it was read twice")),
        }
    }
}

pub(in crate::api) struct Column {
    name: String,
    nulls: Option<NullBuffer>,
    values: Values,
}

enum Values {
    Signed(Int64Array),
    Unsigned(UInt64Array),
    Floats(Float64Array),
    Booleans(BooleanArray),
    Strings(StringViewArray),
}

impl Column {
    fn new(name: &str, column: &ArrayRef) -> Self {
        let values = match column.data_type() {
            DataType::Int64 => Values::Signed(column.as_primitive().clone()),
            DataType::UInt64 => Values::Unsigned(column.as_primitive().clone()),
            DataType::Float64 => Values::Floats(column.as_primitive().clone()),
            DataType::Boolean => Values::Booleans(column.as_boolean().clone()),
            _ => Values::Strings(column.as_string_view().clone()),
        };
        Self { name: name.to_owned(), nulls: column.nulls().filter(|nulls| nulls.null_count() > 0).cloned(), values }
    }
}

/// One row of some columns. As a lone value it is the first of them; as a struct, all in turn.
struct Cells<'a> {
    columns: &'a [Column],
    row: usize,
}

impl Cells<'_> {
    #[inline(always)]
    fn is_null(&self) -> bool {
        self.columns[0].nulls.as_ref().is_some_and(|nulls| nulls.is_null(self.row))
    }
}

impl<'de> Deserializer<'de> for Cells<'_> {
    type Error = SerdeError;

    #[inline(always)]
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, SerdeError> {
        let Column { name, values, .. } = &self.columns[0];
        match values {
            _ if self.is_null() => Err(SerdeError::custom(format_args!(
                "column `{name}` has a null; make its field an Option, or filter the nulls out"
            ))),
            Values::Signed(values) => visitor.visit_i64(values.value(self.row)),
            Values::Unsigned(values) => visitor.visit_u64(values.value(self.row)),
            Values::Floats(values) => visitor.visit_f64(values.value(self.row)),
            Values::Booleans(values) => visitor.visit_bool(values.value(self.row)),
            Values::Strings(values) => visitor.visit_str(values.value(self.row)),
        }
    }

    // Most values are of this type, and this is small enough to inline where the general case is not.
    #[inline(always)]
    fn deserialize_i64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, SerdeError> {
        match &self.columns[0] {
            Column { values: Values::Signed(values), nulls: None, .. } => visitor.visit_i64(values.values()[self.row]),
            _ => self.deserialize_ignored_any(visitor),
        }
    }

    #[inline(never)]
    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, SerdeError> {
        self.deserialize_any(visitor)
    }

    #[inline(always)]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, SerdeError> {
        if self.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    #[inline(always)]
    fn deserialize_struct<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, SerdeError> {
        visitor.visit_seq(self)
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value, SerdeError> {
        visitor.visit_seq(self)
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(self, _: &str, _: usize, visitor: V) -> Result<V::Value, SerdeError> {
        visitor.visit_seq(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, SerdeError> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_unit<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, SerdeError> {
        visitor.visit_unit()
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, SerdeError> {
        visitor.visit_unit()
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf seq map enum identifier
    }
}

impl<'de> SeqAccess<'de> for Cells<'_> {
    type Error = SerdeError;

    #[inline(always)]
    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, SerdeError> {
        self.columns.split_off(..1).map(|columns| seed.deserialize(Cells { columns, row: self.row })).transpose()
    }
}
