//! Finds the boundaries of range partitions by running the map on a sample of the input.

use arrow::array::{RecordBatch, UInt32Array};
use arrow::compute::concat_batches;
use arrow::datatypes::SchemaRef;

use super::Blueprint;
use super::dataflow::Shuffle;
use super::graph::Source;
use super::input::previewing;
use crate::columns::gather::take_rows;
use crate::columns::rows_per_batch;
use crate::context::Context;
use crate::error::{Error, Result, catch_panic};
use crate::format::lines::SAMPLE_CHUNK;
use crate::format::{Reading, Split, Splitting};
use crate::memory::MIB;
use crate::operator::{Function, Operator, push_through};
use crate::settings::Settings;
use crate::shuffle::partition::RangePartitioner;
use crate::store::Store;
use crate::threads::side_by_side;

const KEYS_PER_PARTITION: usize = 64;
/// An input up to this size is sampled from end to end.
const SMALL_INPUT: u64 = 8 * MIB as u64;
/// A site may cost the decoding of a page in each column, so a small input has fewer.
const BYTES_PER_SITE: u64 = 24 * MIB as u64;
const FEWEST_SITES: u64 = 8;
const MOST_SITES: u64 = 32;
const READERS: usize = 4;

/// The boundaries for the range partitions of `stage`, if its rows can be sampled.
/// A poor sample makes them uneven, but never wrong.
pub(super) fn boundaries(
    blueprint: &Blueprint,
    stage: usize,
    shuffle: &Shuffle,
    partitions: u32,
    settings: &Settings,
    store: &Store,
) -> Result<Option<RecordBatch>> {
    let Some((input, functions)) =
        route_from_input(blueprint, stage).filter(|(_, route)| route.iter().all(|step| step.is_pure()))
    else {
        return Ok(None);
    };
    let sites = if partitions > 1 { sites(blueprint, input, settings.slots) } else { Vec::new() };
    let keys_per_site = (KEYS_PER_PARTITION * partitions as usize).max(4096).div_ceil(sites.len().max(1));
    let io = previewing(blueprint.job.input_at(input), store, settings.memory.largest_record());
    let (order, positions) = if blueprint.spreads_keys(stage) {
        (&shuffle.order, shuffle.order.positions())
    } else {
        (&shuffle.key, shuffle.mapped_key.clone())
    };
    let schema = shuffle.sides[0].project(&order.positions())?.into();
    let sampler = Sampler { blueprint, input, functions, positions, schema, keys_per_site, io };
    let samples = side_by_side(&sites, READERS.min(2 * settings.slots - 1), |site| sampler.keys_at(site))?;
    let boundaries = RangePartitioner::boundaries(order, &concat_batches(&sampler.schema, &samples)?, partitions)?;
    // A key's rows stay together, unless some key is hot.
    let keys = boundaries.project(&Vec::from_iter(0..shuffle.key.columns.len()))?;
    let ranges = RangePartitioner::new(shuffle.key.clone(), keys.clone())?;
    Ok(Some(if (0..partitions).any(|partition| ranges.has_one_key(partition)) { boundaries } else { keys }))
}

type Functions = Vec<std::sync::Arc<dyn Function>>;

/// The input that feeds a stage's shuffle with no other shuffle between, and the functions on the way.
fn route_from_input(blueprint: &Blueprint, stage: usize) -> Option<(usize, Functions)> {
    let (input, mut functions) = match blueprint.flow.graph.sources[stage][..] {
        [Source::Input(input)] => (input, Vec::new()),
        [Source::Stage(before)] if blueprint.flow.stages[before].shuffle.is_none() => {
            route_from_input(blueprint, before)?
        }
        _ => return None,
    };
    functions.extend(blueprint.flow.stages[stage].map.iter().cloned());
    Some((input, functions))
}

/// Splits that start at even distances through the input.
fn sites(blueprint: &Blueprint, input: usize, slots: usize) -> Vec<Split<'_>> {
    let files = &blueprint.plan.inputs[input].files;
    let count = (blueprint.plan.inputs[input].decoded_bytes / BYTES_PER_SITE).max(4 * slots as u64);
    let step = files.iter().map(|file| file.size).sum::<u64>().div_ceil(count.clamp(FEWEST_SITES, MOST_SITES)).max(1);
    let (mut sites, mut next) = (Vec::new(), 0);
    for file in files {
        let starts = (next..file.size).step_by(step as usize);
        match (blueprint.formats[input].splitting(file) != Splitting::Never, next < file.size) {
            (true, _) => {
                sites.extend(starts.clone().map(|start| Split { file, range: start..file.size.min(start + step) }))
            }
            (false, true) => sites.push(Split { file, range: 0..file.size }),
            (false, false) => {}
        }
        next = starts.last().map_or(next, |last| last + step) - file.size;
    }
    sites
}

struct Sampler<'a> {
    blueprint: &'a Blueprint,
    input: usize,
    functions: Functions,
    /// Of the sampled columns, in the map's rows.
    positions: Vec<usize>,
    schema: SchemaRef,
    keys_per_site: usize,
    io: Reading,
}

impl Sampler<'_> {
    /// Keys from the start of `site`. Errors in the data are left for the tasks to report.
    fn keys_at(&self, site: &Split) -> Result<RecordBatch> {
        let (schema, positions, context) = (self.schema.clone(), &self.positions, Context::default());

        let mut operators: Vec<Box<dyn Operator>> =
            self.functions.iter().map(|function| function.clone().start(&context)).collect::<Result<_>>()?;
        let mut keys = Vec::new();
        let mut keep = |rows: RecordBatch| {
            keys.push(thin(&rows.project(positions)?, self.keys_per_site, &schema)?);
            Ok(())
        };
        let is_small = self.blueprint.plan.inputs[self.input].decoded_bytes <= SMALL_INPUT;
        let io = Reading { is_sample: true, chunk_bytes: SAMPLE_CHUNK, ..self.io.glance() };
        let mut rows_read = 0;
        let read = catch_panic(|| {
            self.blueprint.formats[self.input].read(site, &self.blueprint.flow.inputs[self.input], &io, &mut |rows| {
                rows_read += rows.num_rows();
                push_through(&mut operators, rows, &mut keep)?;

                if is_small || rows_read < self.keys_per_site {
                    Ok(())
                } else {
                    Err(Error::failed("the sample is complete"))
                }
            })
        });
        match read {
            Err(error) if error.is_resumable() => Err(error),
            _ => thin(&concat_batches(&schema, &keys)?, self.keys_per_site, &schema),
        }
    }
}

/// About `most` rows, evenly spread; fewer if they are large.
fn thin(keys: &RecordBatch, most: usize, schema: &SchemaRef) -> Result<RecordBatch> {
    let most = most.min(rows_per_batch(keys.num_rows(), 4 * crate::columns::stored_bytes(keys)));
    let rows: UInt32Array = (0..keys.num_rows() as u32).step_by((keys.num_rows() / most).max(1)).collect();
    take_rows(keys, &rows, schema)
}
