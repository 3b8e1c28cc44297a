//! The user's own partitioning and order of keys.

use std::cmp::Ordering;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::SchemaRef;
use serde::de::DeserializeOwned;

use super::Component;
use super::record::Binding;
use crate::error::Result;
use crate::shuffle::order::{Compare, KeyComparator, canonical};
use crate::shuffle::partition::{self, checked_index};

/// Chooses the reduce task, and so the part file, of each key.
pub trait Partitioner: Component {
    /// A struct of any of the key's columns, or the type of its only column.
    type Key: DeserializeOwned + 'static;

    /// A number below `partitions`, which is the stage's `reducers`. It must depend on nothing but its
    /// arguments, and be the same on every machine.
    fn partition(&self, key: Self::Key, partitions: u32) -> u32;
}

/// An order of keys, for `comparator.sort`. As `comparator.group`, it only says which keys are equal.
///
/// ```
/// #[derive(Clone)]
/// struct ShortestFirst;
///
/// impl bucketmill::Comparator for ShortestFirst {
///     type Key = String;
///
///     fn compare(&self, a: &String, b: &String) -> std::cmp::Ordering {
///         a.len().cmp(&b.len())
///     }
/// }
/// ```
pub trait Comparator: Component {
    /// A struct of any of the key's columns, or the type of its only column.
    type Key: DeserializeOwned + 'static;

    /// It must be a total order.
    fn compare(&self, a: &Self::Key, b: &Self::Key) -> Ordering;
}

/// A component that reads the key's columns, which are at `key` in the shuffled rows.
pub(super) struct KeyPlan<C, K> {
    component: C,
    key: Vec<usize>,
    binding: Binding<K>,
}

impl<C, K: DeserializeOwned + 'static> KeyPlan<C, K> {
    pub(super) fn new(component: C, shuffled: &SchemaRef, key: &[usize]) -> Result<Self> {
        let binding = Binding::of_all(&shuffled.project(key)?.into())?;
        Ok(Self { component, key: key.to_vec(), binding })
    }

    fn decode(&self, key: &[ArrayRef], count: usize) -> Result<Vec<K>> {
        let mut rows = self.binding.rows(&key.iter().map(canonical).collect::<Result<Vec<_>>>()?, count)?;
        (0..count).map(|row| rows.take(row)).collect()
    }
}

impl<P: Partitioner> partition::Partitioner for KeyPlan<P, P::Key> {
    fn assign(&self, rows: &RecordBatch, partitions: u32) -> Result<Vec<u32>> {
        let keys = self.decode(rows.project(&self.key)?.columns(), rows.num_rows())?;
        let choose = |key| {
            checked_index(
                Some(self.component.partition(key, partitions).into()),
                partitions,
                std::any::type_name::<P>(),
            )
        };
        keys.into_iter().map(choose).collect()
    }
}

impl<C: Comparator> KeyComparator for KeyPlan<C, C::Key> {
    fn prepare(&self, left: &[ArrayRef], right: &[ArrayRef]) -> Result<Compare> {
        let decode = |key: &[ArrayRef]| self.decode(key, key.first().map_or(0, |column| column.len()));
        let is_same = left.iter().zip(right).all(|(left, right)| ArrayRef::ptr_eq(left, right));
        let (comparator, left, right) =
            (self.component.clone(), decode(left)?, if is_same { None } else { Some(decode(right)?) });
        Ok(Box::new(move |a, b| comparator.compare(&left[a], &right.as_ref().unwrap_or(&left)[b])))
    }
}
