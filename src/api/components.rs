//! The components of a Rust program, by the names that jobs use for them.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;

use super::batches::BatchPlan;
use super::combiner::CombinerPlan;
use super::formats::{AnyOutput, InputPlan};
use super::keys::KeyPlan;
use super::record::field_names;
use super::records::{MapperPlan, ReducerPlan};
use super::{BatchMapper, BatchReducer, Combiner, Comparator, InputFormat, Mapper, OutputFormat, Partitioner, Reducer};
use crate::error::{Error, Result, catch_panic, unknown};
use crate::operator::{Function, Reduction};
use crate::shuffle::order::KeyComparator;
use crate::shuffle::partition;

/// Fits a component to the columns that it will get, of which those at some positions are the key.
type Planner<T> = dyn Fn(&SchemaRef, &[usize]) -> Result<Arc<T>> + Send + Sync;

/// The components of one kind.
pub(crate) struct Registry<T: ?Sized>(BTreeMap<String, Arc<T>>);

impl<T: ?Sized> Default for Registry<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T: ?Sized> Registry<T> {
    pub(crate) fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    /// `kind` is what errors call these components.
    pub(crate) fn get(&self, kind: &str, name: &str) -> Result<Arc<T>> {
        self.0.get(name).cloned().ok_or_else(|| match self.0.is_empty() {
            true => Error::refused(format!(
                "this program has no Rust {kind} `{name}`; run the job with the program that registers it"
            )),
            false => unknown(kind, name, self.0.keys().map(String::as_str)),
        })
    }
}

impl<T: ?Sized> Registry<Planner<T>> {
    pub(crate) fn plan(&self, kind: &str, name: &str, columns: &SchemaRef, key: &[usize]) -> Result<Arc<T>> {
        let planner = self.get(kind, name)?;
        catch_panic(|| planner(columns, key)).map_err(|error| error.during(format_args!("the {kind} `{name}`")))
    }

    fn add(&mut self, name: &str, planner: impl Fn(&SchemaRef, &[usize]) -> Result<Arc<T>> + Send + Sync + 'static) {
        self.0.insert(name.to_owned(), Arc::new(planner));
    }
}

/// Rust code for jobs to name, as in `map.rust = "split"`. Each kind has its own names, and a name that is
/// registered again is replaced.
#[derive(Default)]
pub struct Components {
    pub(crate) mappers: Registry<Planner<dyn Function>>,
    /// The columns that a mapper reads, where that is known.
    pub(crate) mapper_columns: BTreeMap<String, Option<Vec<String>>>,
    pub(crate) combiners: Registry<Planner<dyn Function>>,
    pub(crate) reducers: Registry<Planner<dyn Reduction>>,
    pub(crate) partitioners: Registry<Planner<dyn partition::Partitioner>>,
    pub(crate) comparators: Registry<Planner<dyn KeyComparator>>,
    pub(crate) input_formats: Registry<dyn crate::format::InputFormat>,
    pub(crate) output_formats: Registry<dyn AnyOutput>,
}

impl Components {
    /// No components: enough for jobs in SQL and with programs.
    pub fn new() -> Self {
        Self::default()
    }

    /// For `map.rust`.
    #[must_use]
    pub fn mapper<M: Mapper>(mut self, name: &str, mapper: M) -> Self {
        self.mapper_columns.insert(name.to_owned(), field_names::<M::In>());
        self.mappers.add(name, move |input, _| Ok(Arc::new(MapperPlan::new(mapper.clone(), input)?)));
        self
    }

    /// For `map.rust`.
    #[must_use]
    pub fn batch_mapper(mut self, name: &str, mapper: impl BatchMapper) -> Self {
        self.mapper_columns.insert(name.to_owned(), None);
        self.mappers.add(name, move |input, _| Ok(Arc::new(BatchPlan::new(mapper.clone(), mapper.schema(input))?)));
        self
    }

    /// For `combine.rust`.
    #[must_use]
    pub fn combiner(mut self, name: &str, combiner: impl Combiner) -> Self {
        self.combiners
            .add(name, move |input, grouped| Ok(Arc::new(CombinerPlan::new(combiner.clone(), input, grouped)?)));
        self
    }

    /// For `reduce.rust`, and for `combine.rust` where no combiner has the name.
    #[must_use]
    pub fn reducer(mut self, name: &str, reducer: impl Reducer) -> Self {
        self.reducers.add(name, move |input, key| Ok(Arc::new(ReducerPlan::new(reducer.clone(), input, key)?)));
        self
    }

    /// For `reduce.rust`, and for `combine.rust` where no combiner has the name.
    #[must_use]
    pub fn batch_reducer(mut self, name: &str, reducer: impl BatchReducer) -> Self {
        self.reducers.add(name, move |input, _| Ok(Arc::new(BatchPlan::new(reducer.clone(), reducer.schema(input))?)));
        self
    }

    /// For `partition = { rust = ... }`.
    #[must_use]
    pub fn partitioner<P: Partitioner>(mut self, name: &str, partitioner: P) -> Self {
        self.partitioners
            .add(name, move |input, key| Ok(Arc::new(KeyPlan::<P, P::Key>::new(partitioner.clone(), input, key)?)));
        self
    }

    /// For `comparator.sort` and `comparator.group`.
    #[must_use]
    pub fn comparator<C: Comparator>(mut self, name: &str, comparator: C) -> Self {
        self.comparators
            .add(name, move |input, key| Ok(Arc::new(KeyPlan::<C, C::Key>::new(comparator.clone(), input, key)?)));
        self
    }

    /// For an input's `format = { rust = ... }`.
    #[must_use]
    pub fn input_format(mut self, name: &str, format: impl InputFormat) -> Self {
        self.input_formats.0.insert(name.to_owned(), Arc::new(InputPlan(format)));
        self
    }

    /// For the output's `format = { rust = ... }`.
    #[must_use]
    pub fn output_format(mut self, name: &str, format: impl OutputFormat) -> Self {
        self.output_formats.0.insert(name.to_owned(), Arc::new(format));
        self
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.mappers.0.is_empty()
            && self.combiners.0.is_empty()
            && self.reducers.0.is_empty()
            && self.partitioners.0.is_empty()
            && self.comparators.0.is_empty()
            && self.input_formats.0.is_empty()
            && self.output_formats.0.is_empty()
    }
}
