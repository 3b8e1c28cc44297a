//! An exact `sum` of integers and decimals, where DataFusion's wraps around.
//!
//! The state is the wrapped sum and how often it has wrapped. So a total fails only if it does not fit
//! itself, whatever order its parts were added in.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, ArrowNativeTypeOp, AsArray, BooleanArray, Int64Array, PrimitiveArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{ArrowPrimitiveType, DataType, Decimal128Type, Decimal256Type, Int64Type, UInt64Type};
use datafusion_common::{Result, exec_err, internal_err};
use datafusion_expr::{EmitTo, GroupsAccumulator};
use datafusion_physical_expr::NullState;

/// The accumulator for a sum of this type, unless it is one that cannot overflow.
pub(super) fn accumulator(total: &DataType) -> Option<Box<dyn GroupsAccumulator>> {
    fn of<T: ArrowPrimitiveType + Send>(total: &DataType) -> Option<Box<dyn GroupsAccumulator>> {
        Some(Box::new(ExactSum::<T> {
            total: total.clone(),
            sums: Vec::new(),
            wraps: HashMap::new(),
            seen: NullState::new(),
        }))
    }
    match total {
        DataType::Int64 => of::<Int64Type>(total),
        DataType::UInt64 => of::<UInt64Type>(total),
        DataType::Decimal128(..) => of::<Decimal128Type>(total),
        DataType::Decimal256(..) => of::<Decimal256Type>(total),
        _ => None,
    }
}

pub(super) fn state_types(total: &DataType) -> Vec<DataType> {
    vec![total.clone(), DataType::Int64]
}

struct ExactSum<T: ArrowPrimitiveType> {
    total: DataType,
    sums: Vec<T::Native>,
    /// By group, for the rare ones that have wrapped.
    wraps: HashMap<usize, i64>,
    seen: NullState,
}

impl<T: ArrowPrimitiveType> ExactSum<T> {
    fn take_sums(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        if emit_to != EmitTo::All {
            return internal_err!("groups are emitted all at once");
        }
        let sums = PrimitiveArray::<T>::new(std::mem::take(&mut self.sums).into(), self.seen.build(emit_to));
        Ok(Arc::new(sums.with_data_type(self.total.clone())))
    }
}

impl<T: ArrowPrimitiveType + Send> GroupsAccumulator for ExactSum<T> {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        count: usize,
    ) -> Result<()> {
        self.sums.resize(count, T::Native::ZERO);
        self.seen.accumulate(groups, values[0].as_primitive::<T>(), filter, count, |group, value| {
            let (before, is_negative) = (self.sums[group], value.is_lt(T::Native::ZERO));
            self.sums[group] = before.add_wrapping(value);
            if self.sums[group].is_lt(before) != is_negative {
                *self.wraps.entry(group).or_default() += if is_negative { -1 } else { 1 };
            }
        });
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], count: usize) -> Result<()> {
        for (wraps, group) in
            states[1].as_primitive::<Int64Type>().values().iter().zip(groups).filter(|(wraps, _)| **wraps != 0)
        {
            *self.wraps.entry(*group).or_default() += wraps;
        }
        self.update_batch(states, groups, None, count)
    }

    fn state(&mut self, emit_to: EmitTo) -> Result<Vec<ArrayRef>> {
        let mut wraps = vec![0; self.sums.len()];
        self.wraps.drain().for_each(|(group, count)| wraps[group] = count);
        Ok(vec![self.take_sums(emit_to)?, Arc::new(Int64Array::from(wraps))])
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> Result<ArrayRef> {
        let sums = self.take_sums(emit_to)?;
        let has_too_many_digits = match self.total {
            DataType::Decimal128(digits, _) => {
                sums.as_primitive::<Decimal128Type>().validate_decimal_precision(digits).is_err()
            }
            DataType::Decimal256(digits, _) => {
                sums.as_primitive::<Decimal256Type>().validate_decimal_precision(digits).is_err()
            }
            _ => false,
        };
        if has_too_many_digits || self.wraps.drain().any(|(_, wraps)| wraps != 0) {
            return exec_err!(
                "overflow: a sum does not fit {}; cast its argument to DECIMAL(38, 0) or DOUBLE",
                self.total
            );
        }
        Ok(sums)
    }

    fn convert_to_state(&self, values: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        let values = values[0].as_primitive::<T>();
        let passed = filter.map(|filter| NullBuffer::new(filter.values().clone()));
        let nulls = NullBuffer::union_many([values.nulls(), passed.as_ref(), filter.and_then(Array::nulls)]);
        let sums = PrimitiveArray::<T>::new(values.values().clone(), nulls).with_data_type(self.total.clone());
        Ok(vec![Arc::new(sums), Arc::new(Int64Array::from_value(0, values.len()))])
    }

    fn size(&self) -> usize {
        self.sums.capacity() * size_of::<T::Native>() + self.seen.size()
    }
}
