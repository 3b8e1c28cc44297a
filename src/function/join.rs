//! Hash joins. One side is built into a table and the other probes it, whether they are two partitions
//! in a reduce task, or a whole small side and a stream of the other in a map task.

use arrow::array::{Array, ArrayRef, BooleanBufferBuilder, RecordBatch, UInt32Array, new_null_array};
use arrow::buffer::NullBuffer;
use arrow::compute::take;
use arrow::datatypes::SchemaRef;

use crate::columns::simd::prefetch;
use crate::columns::{batch, concat, conform, rows_per_batch, stored_bytes};
use crate::error::Result;
use crate::job::Join;
use crate::operator::Emit;
use crate::shuffle::key::Keys;
use crate::shuffle::partition::gather_by;
use crate::shuffle::table::{ABSENT, GroupTable, Numbering};

pub(crate) const LEFT: usize = 0;
pub(crate) const RIGHT: usize = 1;

/// The memory that a table takes for each row, beside the row itself.
const ROW_OVERHEAD: u64 = 40;

/// A join as planned. Both sides have the key's columns first, in the same types.
#[derive(Debug, Clone)]
pub(crate) struct JoinPlan {
    pub kind: Join,
    /// Whether it gives a row for each pair of partners.
    pub has_pairs: bool,
    pub key_columns: usize,
    pub sides: [SchemaRef; 2],
    /// The key, the left's other columns, then the right's.
    pub schema: SchemaRef,
}

impl JoinPlan {
    /// About the memory of a table of `rows` that take `bytes`, at its peak.
    pub(crate) fn table_bytes(rows: u64, bytes: u64) -> u64 {
        2 * bytes + ROW_OVERHEAD * rows
    }

    /// The side to build, given each side's size. Only an inner join can take either.
    pub(crate) fn build_side(&self, bytes: [u64; 2]) -> usize {
        if self.kind == Join::Inner && bytes[LEFT] < bytes[RIGHT] { LEFT } else { RIGHT }
    }
}

/// Takes the rows of the built side.
pub(crate) struct TableBuilder {
    plan: JoinPlan,
    side: usize,
    numbering: Numbering,
    groups: Vec<u32>,
    /// For each column, its pieces. Only a full join needs the key's.
    pieces: Vec<Vec<ArrayRef>>,
    bytes: usize,
}

impl TableBuilder {
    pub(crate) fn new(plan: &JoinPlan, side: usize) -> Self {
        let pieces = plan.sides[side].fields().iter().map(|field| vec![new_null_array(field.data_type(), 0)]).collect();
        Self { plan: plan.clone(), side, numbering: Numbering::default(), groups: Vec::new(), pieces, bytes: 0 }
    }

    /// Makes room for so many rows at once, which spares growing to it.
    pub(crate) fn expect(&mut self, rows: usize) {
        self.numbering.table.reserve(rows);
        self.groups.reserve_exact(rows);
    }

    pub(crate) fn memory(&self) -> u64 {
        JoinPlan::table_bytes(self.groups.len() as u64, self.bytes as u64).max(2 * self.numbering.table.memory() as u64)
    }

    pub(crate) fn push(&mut self, rows: &RecordBatch) -> Result<()> {
        self.numbering.assign(&rows.columns()[..self.plan.key_columns], rows.num_rows())?;
        if !self.plan.has_pairs && self.plan.kind != Join::Full {
            return Ok(());
        }
        self.groups.extend(self.numbering.of_rows.iter().map(|group| *group as u32));
        let unneeded = if self.plan.kind == Join::Full { 0 } else { self.plan.key_columns };
        self.pieces
            .iter_mut()
            .zip(rows.columns())
            .skip(unneeded)
            .for_each(|(pieces, column)| pieces.push(column.clone()));
        self.bytes += stored_bytes(rows);
        Ok(())
    }

    pub(crate) fn finish(self) -> Result<JoinTable> {
        let columns = self.pieces.into_iter().map(|pieces| concat(&pieces)).collect::<Result<_>>()?;
        let table = self.numbering.table;
        let members = (table.len() < self.groups.len()).then(|| gather_by(&self.groups, table.len()));
        let row_bytes = self.bytes.div_ceil(self.groups.len().max(1));
        Ok(JoinTable { plan: self.plan, side: self.side, table, columns, members, rows: self.groups.len(), row_bytes })
    }
}

/// The built side. Any number of tasks may probe it at once.
pub(crate) struct JoinTable {
    plan: JoinPlan,
    side: usize,
    table: GroupTable,
    columns: Vec<ArrayRef>,
    /// Where each group's rows start in a list of them, and the list. With unique keys, a group is its row.
    members: Option<(Vec<u32>, Vec<u32>)>,
    rows: usize,
    row_bytes: usize,
}

impl JoinTable {
    /// A flag for each built row, for [`Self::probe`] to set.
    pub(crate) fn partner_flags(&self) -> BooleanBufferBuilder {
        let mut flags = BooleanBufferBuilder::new(self.rows);
        flags.append_n(self.rows, false);
        flags
    }

    /// Gives the pairs that `rows` make, if the join has pairs, and tells which of `rows` have a partner.
    /// `partnered` learns the same of the built rows.
    pub(crate) fn probe(
        &self,
        rows: &RecordBatch,
        partnered: Option<&mut BooleanBufferBuilder>,
        emit: Emit,
    ) -> Result<Vec<bool>> {
        let (key, mut keys, mut groups) = (&rows.columns()[..self.plan.key_columns], Keys::default(), Vec::new());
        keys.encode(key, rows.num_rows())?;
        self.table.find(&keys, &mut groups);
        // Null joins nothing, not even null.
        for nulls in key.iter().filter_map(Array::logical_nulls).filter(|nulls: &NullBuffer| nulls.null_count() > 0) {
            groups.iter_mut().zip(&nulls).filter(|(_, is_valid)| !is_valid).for_each(|(group, _)| *group = ABSENT);
        }
        if let Some(flags) = partnered {
            for group in groups.iter().filter(|group| **group != ABSENT) {
                let only = [*group as u32];
                let members = self.members(*group, &only);
                if !flags.get_bit(members[0] as usize) {
                    members.iter().for_each(|member| flags.set_bit(*member as usize, true));
                }
            }
        }
        if self.plan.has_pairs {
            let step = rows_per_batch(rows.num_rows(), stored_bytes(rows) + self.row_bytes * rows.num_rows());
            let (mut probing, mut built) = (Vec::new(), Vec::new());
            for (row, &group) in groups.iter().enumerate().filter(|(_, group)| **group != ABSENT) {
                for &member in self.members(group, &[group as u32]) {
                    probing.push(row as u32);
                    built.push(member);
                    if built.len() == step {
                        emit(self.pairs(rows, std::mem::take(&mut probing), std::mem::take(&mut built))?)?;
                    }
                }
            }
            emit(self.pairs(rows, probing, built)?)?;
        }
        Ok(groups.iter().map(|group| *group != ABSENT).collect())
    }

    /// A group's rows. With unique keys that is `only` the group's own number.
    #[inline]
    fn members<'a>(&'a self, group: usize, only: &'a [u32; 1]) -> &'a [u32] {
        self.members.as_ref().map_or(only, |(starts, list)| &list[starts[group] as usize..starts[group + 1] as usize])
    }

    fn pairs(&self, rows: &RecordBatch, probing: Vec<u32>, built: Vec<u32>) -> Result<RecordBatch> {
        let others = &self.columns[self.plan.key_columns..];
        // The table is too large for the cache, and Arrow's kernel would wait for each value in turn.
        for data in others.iter().map(Array::to_data).filter(|data| !data.buffers().is_empty()) {
            let width = data.data_type().primitive_width().unwrap_or(size_of::<i32>());
            built.iter().for_each(|row| prefetch(&data.buffers()[0], *row as usize * width));
        }
        let is_run = probing.is_sorted_by(|a, b| a + 1 == *b);
        let (first, count) = (probing.first().map_or(0, |row| *row as usize), probing.len());
        let mut columns =
            if is_run { rows.slice(first, count).columns().to_vec() } else { take_all(rows.columns(), probing)? };
        let place = if self.side == LEFT { self.plan.key_columns } else { columns.len() };
        columns.splice(place..place, take_all(others, built)?);
        conform(&self.plan.schema, &columns, count)
    }

    /// Gives what the join makes of left rows by themselves, once it is known which have partners.
    pub(crate) fn emit_left(
        &self,
        rows: &RecordBatch,
        has_partner: impl Iterator<Item = bool>,
        emit: Emit,
    ) -> Result<()> {
        if self.plan.kind == Join::Inner {
            return Ok(());
        }
        let chosen: Vec<u32> = (0..)
            .zip(has_partner)
            .filter(|(_, has)| *has == (self.plan.kind == Join::Semi))
            .map(|(row, _)| row)
            .collect();
        let count = chosen.len();
        let mut columns = take_all(rows.columns(), chosen)?;
        columns.extend(
            self.plan.schema.fields()[columns.len()..].iter().map(|field| new_null_array(field.data_type(), count)),
        );
        emit(conform(&self.plan.schema, &columns, count)?)
    }

    /// For a full join: gives the right rows that found no partner.
    pub(crate) fn emit_unpartnered(&self, partnered: &BooleanBufferBuilder, emit: Emit) -> Result<()> {
        let alone: Vec<u32> = (0..self.rows).filter(|row| !partnered.get_bit(*row)).map(|row| row as u32).collect();
        for chosen in alone.chunks(rows_per_batch(1, self.row_bytes)) {
            let (key, mut columns) = (self.plan.key_columns, take_all(&self.columns, chosen.to_vec())?);
            columns.splice(
                key..key,
                self.plan.sides[LEFT].fields()[key..]
                    .iter()
                    .map(|field| new_null_array(field.data_type(), chosen.len())),
            );
            emit(batch(&self.plan.schema, columns, chosen.len())?)?;
        }
        Ok(())
    }
}

fn take_all(columns: &[ArrayRef], rows: Vec<u32>) -> Result<Vec<ArrayRef>> {
    let rows = UInt32Array::from(rows);
    Ok(columns.iter().map(|column| take(column, &rows, None)).collect::<Result<_, _>>()?)
}
