//! Serde values to columns.

use std::marker::PhantomData;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Float64Array, Int64Array, StringArray, UInt64Array};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, SchemaRef};
use serde::de::value::Error as SerdeError;
use serde::ser::{
    Error as _, Impossible, Serialize, SerializeStruct, SerializeTuple, SerializeTupleStruct, Serializer,
};
use serde_arrow::ArrayBuilder;
use serde_arrow::utils::Item;

use super::{Record, Shape};
use crate::columns::{BATCH_BYTES, batch, cast, rows_per_batch, schema_of, stored_bytes, stored_type};
use crate::error::{Error, Result};
use crate::operator::Emit;

/// The first batch is small, and tells how large the records are.
const FIRST_BATCH_ROWS: usize = 64;

/// Gathers values into batches.
pub(in crate::api) struct Writer<T> {
    schema: SchemaRef,
    is_lone_value: bool,
    builder: Builder,
    rows: usize,
    batch_rows: usize,
    record: PhantomData<fn(T)>,
}

enum Builder {
    Flat(Vec<Column>),
    Deep(Box<ArrayBuilder>),
}

impl<T: Record> Writer<T> {
    pub(in crate::api) fn new() -> Result<Self> {
        let shape = Shape::of::<T>()?;
        let builder = match shape.is_flat {
            true => Builder::Flat(shape.fields.iter().map(|field| Column::new(field.data_type())).collect()),
            false => Builder::Deep(
                ArrayBuilder::from_arrow(std::slice::from_ref(&shape.whole))
                    .map_err(|error| unwritable::<T>(&error))?
                    .into(),
            ),
        };
        let schema = schema_of(shape.fields.iter().map(|field| (field.name(), stored_type(field.data_type()))));
        Ok(Self {
            schema,
            is_lone_value: shape.is_lone_value(),
            builder,
            rows: 0,
            batch_rows: FIRST_BATCH_ROWS,
            record: PhantomData,
        })
    }

    /// A writer of a struct, whose fields name the columns.
    pub(in crate::api) fn named() -> Result<Self> {
        match Shape::of::<T>()?.is_named {
            true => Self::new(),
            false => Err(Error::refused(format!(
                "{} has no names for its columns; give a struct with named fields",
                std::any::type_name::<T>()
            ))),
        }
    }

    pub(in crate::api) fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    /// Takes a `T`, or a tuple of its fields.
    #[inline(always)]
    pub(in crate::api) fn write(&mut self, record: &impl Serialize, emit: Emit) -> Result<()> {
        let mut is_large = false;
        match &mut self.builder {
            Builder::Flat(columns) => {
                record.serialize(Cells { columns, is_large: &mut is_large }).map_err(|error| unwritable::<T>(&error))?
            }
            Builder::Deep(builder) => builder.push(Item(record)).map_err(|error| unwritable::<T>(&error))?,
        }
        self.rows += 1;
        if self.rows >= self.batch_rows || is_large { self.flush(emit) } else { Ok(()) }
    }

    #[inline(never)]
    pub(in crate::api) fn flush(&mut self, emit: Emit) -> Result<()> {
        let rows = std::mem::take(&mut self.rows);
        if rows == 0 {
            return Ok(());
        }
        let columns = match &mut self.builder {
            Builder::Flat(columns) => columns.iter_mut().map(|column| column.finish(rows)).collect::<Result<_>>()?,
            Builder::Deep(builder) => match builder.to_arrow().map_err(|error| unwritable::<T>(&error))? {
                whole if self.is_lone_value => whole,
                whole => whole[0].as_struct().columns().to_vec(),
            },
        };
        let columns = columns.iter().zip(self.schema.fields()).map(|(column, field)| cast(column, field.data_type()));
        let records = batch(&self.schema, columns.collect::<Result<_>>()?, rows)?;
        self.batch_rows = rows_per_batch(rows, stored_bytes(&records));
        emit(records)
    }
}

#[cold]
fn unwritable<T>(error: &dyn std::fmt::Display) -> Error {
    Error::failed(format!("cannot write a {}: {error}", std::any::type_name::<T>()))
}

/// Plain vectors, which take fewer checks for each value than Arrow's builders.
struct Column {
    values: Values,
    null_rows: Vec<usize>,
}

enum Values {
    Signed(Vec<i64>),
    Unsigned(Vec<u64>),
    Floats(Vec<f64>),
    Booleans(Vec<bool>),
    /// The bytes, and where each string starts and the last ends.
    Strings(Vec<u8>, Vec<i32>),
}

impl Column {
    fn new(data_type: &DataType) -> Self {
        let values = match data_type {
            signed if signed.is_signed_integer() => Values::Signed(Vec::new()),
            unsigned if unsigned.is_integer() => Values::Unsigned(Vec::new()),
            float if float.is_floating() => Values::Floats(Vec::new()),
            DataType::Boolean => Values::Booleans(Vec::new()),
            _ => Values::Strings(Vec::new(), vec![0]),
        };
        Self { values, null_rows: Vec::new() }
    }

    fn push_null(&mut self) {
        fn push_default<T: Default>(values: &mut Vec<T>) -> usize {
            values.push(T::default());
            values.len() - 1
        }
        self.null_rows.push(match &mut self.values {
            Values::Signed(values) => push_default(values),
            Values::Unsigned(values) => push_default(values),
            Values::Floats(values) => push_default(values),
            Values::Booleans(values) => push_default(values),
            Values::Strings(bytes, offsets) => {
                offsets.push(bytes.len() as i32);
                offsets.len() - 2
            }
        });
    }

    fn finish(&mut self, rows: usize) -> Result<ArrayRef> {
        /// Takes the values, and leaves room for as many.
        fn take<T>(values: &mut Vec<T>) -> Vec<T> {
            std::mem::replace(values, Vec::with_capacity(values.capacity()))
        }
        let mut null_rows = self.null_rows.drain(..).peekable();
        let nulls =
            null_rows.peek().is_some().then(|| (0..rows).map(|row| null_rows.next_if_eq(&row).is_none()).collect());
        Ok(match &mut self.values {
            Values::Signed(values) => Arc::new(Int64Array::new(take(values).into(), nulls)),
            Values::Unsigned(values) => Arc::new(UInt64Array::new(take(values).into(), nulls)),
            Values::Floats(values) => Arc::new(Float64Array::new(take(values).into(), nulls)),
            Values::Booleans(values) => Arc::new(BooleanArray::new(take(values).into(), nulls)),
            Values::Strings(bytes, offsets) => {
                let bounds = OffsetBuffer::new(take(offsets).into());
                offsets.push(0);
                Arc::new(StringArray::try_new(bounds, take(bytes).into(), nulls)?)
            }
        })
    }
}

/// The next row of some columns. As a lone value it is the first of them; as a struct, all in turn.
struct Cells<'a> {
    columns: &'a mut [Column],
    /// Set once a column holds a batch's worth of text.
    is_large: &'a mut bool,
}

#[cold]
fn mismatch() -> SerdeError {
    SerdeError::custom("the fields that were given differ in number or type from those that it is deserialized with")
}

macro_rules! scalars {
    ($($method:ident($type:ty) => $column:ident,)*) => {
        $(#[inline(always)]
        fn $method(self, value: $type) -> Result<(), SerdeError> {
            let [Column { values: Values::$column(values), .. }, ..] = self.columns else { return Err(mismatch()) };
            values.push(value.into());
            Ok(())
        })*
    };
}

macro_rules! not_flat {
    ($($method:ident($($argument:ty),*) -> $result:ty,)*) => {
        $(fn $method(self, $(_: $argument),*) -> Result<$result, SerdeError> {
            Err(mismatch())
        })*
    };
}

type Never = Impossible<(), SerdeError>;

impl Serializer for Cells<'_> {
    type Ok = ();
    type Error = SerdeError;
    type SerializeStruct = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeSeq = Never;
    type SerializeMap = Never;
    type SerializeTupleVariant = Never;
    type SerializeStructVariant = Never;

    scalars! {
        serialize_bool(bool) => Booleans,
        serialize_i8(i8) => Signed,
        serialize_i16(i16) => Signed,
        serialize_i32(i32) => Signed,
        serialize_i64(i64) => Signed,
        serialize_u8(u8) => Unsigned,
        serialize_u16(u16) => Unsigned,
        serialize_u32(u32) => Unsigned,
        serialize_u64(u64) => Unsigned,
        serialize_f32(f32) => Floats,
        serialize_f64(f64) => Floats,
    }

    not_flat! {
        serialize_char(char) -> (),
        serialize_bytes(&[u8]) -> (),
        serialize_unit_variant(&'static str, u32, &'static str) -> (),
        serialize_seq(Option<usize>) -> Never,
        serialize_map(Option<usize>) -> Never,
        serialize_tuple_variant(&'static str, u32, &'static str, usize) -> Never,
        serialize_struct_variant(&'static str, u32, &'static str, usize) -> Never,
    }

    #[inline(always)]
    fn serialize_str(self, value: &str) -> Result<(), SerdeError> {
        let [Column { values: Values::Strings(bytes, offsets), .. }, ..] = self.columns else { return Err(mismatch()) };
        bytes.extend_from_slice(value.as_bytes());
        offsets.push(bytes.len().try_into().map_err(|_| SerdeError::custom("a string is over 2 GiB"))?);
        *self.is_large |= bytes.len() >= BATCH_BYTES;
        Ok(())
    }

    fn serialize_none(self) -> Result<(), SerdeError> {
        self.columns.first_mut().ok_or_else(mismatch)?.push_null();
        Ok(())
    }

    #[inline(always)]
    fn serialize_some<V: Serialize + ?Sized>(self, value: &V) -> Result<(), SerdeError> {
        value.serialize(self)
    }

    fn serialize_unit(self) -> Result<(), SerdeError> {
        self.end_row()
    }

    fn serialize_unit_struct(self, _: &'static str) -> Result<(), SerdeError> {
        self.end_row()
    }

    fn serialize_newtype_struct<V: Serialize + ?Sized>(self, _: &'static str, value: &V) -> Result<(), SerdeError> {
        value.serialize(self)
    }

    fn serialize_newtype_variant<V: Serialize + ?Sized>(
        self,
        _: &'static str,
        _: u32,
        _: &'static str,
        _: &V,
    ) -> Result<(), SerdeError> {
        Err(mismatch())
    }

    #[inline(always)]
    fn serialize_struct(self, _: &'static str, _: usize) -> Result<Self, SerdeError> {
        Ok(self)
    }

    fn serialize_tuple(self, _: usize) -> Result<Self, SerdeError> {
        Ok(self)
    }

    fn serialize_tuple_struct(self, _: &'static str, _: usize) -> Result<Self, SerdeError> {
        Ok(self)
    }
}

impl Cells<'_> {
    #[inline(always)]
    fn next_cell<V: Serialize + ?Sized>(&mut self, value: &V) -> Result<(), SerdeError> {
        value.serialize(Cells {
            columns: self.columns.split_off_mut(..1).ok_or_else(mismatch)?,
            is_large: self.is_large,
        })
    }

    #[inline(always)]
    fn end_row(self) -> Result<(), SerdeError> {
        if self.columns.is_empty() { Ok(()) } else { Err(mismatch()) }
    }
}

/// Serde has a trait for each kind of compound value.
macro_rules! compound {
    ($($name:ident::$method:ident($($key:ty)?) { $($more:tt)* })*) => {
        $(impl $name for Cells<'_> {
            type Ok = ();
            type Error = SerdeError;

            #[inline(always)]
            fn $method<V: Serialize + ?Sized>(&mut self, $(_: $key,)? value: &V) -> Result<(), SerdeError> {
                self.next_cell(value)
            }

            #[inline(always)]
            fn end(self) -> Result<(), SerdeError> {
                self.end_row()
            }

            $($more)*
        })*
    };
}

compound! {
    SerializeTuple::serialize_element() {}
    SerializeTupleStruct::serialize_field() {}
    SerializeStruct::serialize_field(&'static str) {
        fn skip_field(&mut self, _: &'static str) -> Result<(), SerdeError> {
            self.next_cell(&None::<()>)
        }
    }
}
