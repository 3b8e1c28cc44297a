//! The two ways to run a join: partition by partition in reduce tasks, or against a whole small side.

use std::ops::Range;
use std::sync::mpsc::sync_channel;
use std::sync::{Arc, Mutex};

use arrow::array::BooleanBufferBuilder;

use super::blocks::Blocks;
use super::census::{Census, LeaderCount};
use super::{Attempt, ReduceTask};
use crate::error::Result;
use crate::function::join::{JoinPlan, JoinTable, TableBuilder};
use crate::job::Join;
use crate::operator::Emit;
use crate::plan::dataflow::Shuffle;
use crate::plan::reducers::Duty;
use crate::shuffle::fetch::Fetcher;
use crate::shuffle::sorter::Sorter;
use crate::shuffle::spill::{Spill, SpillFolder};
use crate::threads::lock;

/// The small side of a join. The first task to need it builds its table, and the worker's other tasks share that.
pub(crate) struct Broadcast {
    plan: JoinPlan,
    side: usize,
    spills: Vec<Spill>,
    table: Mutex<Option<Arc<JoinTable>>>,
}

impl Broadcast {
    pub(crate) fn new(plan: &JoinPlan, side: usize, spills: Vec<Spill>) -> Self {
        Self { plan: plan.clone(), side, spills, table: Mutex::default() }
    }

    pub(super) fn table(&self, attempt: &Attempt) -> Result<Arc<JoinTable>> {
        let mut table = attempt.store.excused(|| lock(&self.table));
        if let Some(table) = &*table {
            return Ok(table.clone());
        }
        let mut builder = TableBuilder::new(&self.plan, self.side);
        builder.expect(self.spills.iter().flat_map(|spill| &spill.blocks).map(|block| block.rows as usize).sum());
        // The worker's other tasks are waiting, so there is a core to decode the blocks on.
        let (sender, decoded) = sync_channel(1);
        std::thread::scope(|scope| {
            scope.spawn(move || {
                let everything = std::iter::once(0..u32::MAX).collect();
                let mut fetcher = Fetcher::new(&attempt.store, &self.spills, everything, attempt.fetch_limits());
                std::iter::from_fn(|| fetcher.next(0).transpose()).try_for_each(|block| sender.send(block).ok())
            });
            decoded.into_iter().try_for_each(|block| attempt.context.advance(0).and_then(|()| builder.push(&block?.1)))
        })?;
        Ok(table.insert(Arc::new(builder.finish()?)).clone())
    }
}

pub(super) fn reduce(
    attempt: &Attempt,
    task: &ReduceTask,
    shuffle: &Shuffle,
    plan: &JoinPlan,
    units: &[Range<u32>],
    folder: &SpillFolder,
    emit: Emit,
) -> Result<Census> {
    let plan = &match task.piece.map(|piece| piece.duty) {
        Some(Duty::Pairs) => JoinPlan { kind: Join::Inner, ..plan.clone() },
        Some(Duty::Unpartnered) => JoinPlan { has_pairs: false, ..plan.clone() },
        _ => plan.clone(),
    };
    let sides = [0, 1].map(|side| Blocks::new(attempt, task, side, units));
    let (mut joining, mut census) = (Joining { attempt, task, plan, sides }, Census::default());
    let all_rows = task.rows_in(&(0..u32::MAX));
    for (index, unit) in units.iter().enumerate() {
        // Only a large unit can have a hot key, and one that is cut into pieces holds up no task.
        if task.piece.is_none() && 4 * task.rows_in(unit) > all_rows {
            joining.sides.iter_mut().for_each(|side| side.leader = Some(LeaderCount::new(plan.key_columns)));
        }
        if shuffle.is_by_range() {
            let mut sorter = Sorter::new(&shuffle.key, folder, attempt.sort_limits());
            joining.join_unit(index, unit, &mut |rows| sorter.push(rows))?;
            sorter.finish()?.try_for_each(|rows| emit(rows?))?;
        } else {
            joining.join_unit(index, unit, emit)?;
        }
        census.take_counts(joining.sides.iter_mut().filter_map(|side| side.leader.take()).collect())?;
    }
    Ok(census)
}

struct Joining<'a> {
    attempt: &'a Attempt,
    task: &'a ReduceTask,
    plan: &'a JoinPlan,
    sides: [Blocks<'a>; 2],
}

impl Joining<'_> {
    /// Builds as much of one side as fits in memory and reads the whole of the other, until the first is used up.
    /// So a key may have any number of rows on both sides.
    fn join_unit(&mut self, index: usize, unit: &Range<u32>, emit: Emit) -> Result<()> {
        let side = self.plan.build_side(self.task.bytes_in(unit));
        let mut unbuilt = self.sides[side].next(index)?;
        // Which probing rows have found a partner in the passes so far.
        let mut matched: Option<BooleanBufferBuilder> = None;
        loop {
            let mut builder = TableBuilder::new(self.plan, side);
            while let Some(rows) = unbuilt.take_if(|_| builder.memory() < self.attempt.sort_limits().bytes as u64) {
                builder.push(&rows)?;
                unbuilt = self.sides[side].next(index)?;
            }
            let (table, is_last) = (builder.finish()?, unbuilt.is_none());
            let mut partnered = (self.plan.kind == Join::Full).then(|| table.partner_flags());
            let mut again =
                matched.is_some().then(|| Blocks::new(self.attempt, self.task, 1 - side, std::slice::from_ref(unit)));
            again.iter_mut().for_each(|blocks| blocks.is_counted = false);
            let (probing, probing_index) =
                again.as_mut().map_or((&mut self.sides[1 - side], index), |blocks| (blocks, 0));

            let (mut now_matched, mut first) = (BooleanBufferBuilder::new(0), 0);
            while let Some(rows) = probing.next(probing_index)? {
                let found = table.probe(&rows, partnered.as_mut(), emit)?.into_iter().enumerate();
                let found = found.map(|(row, has_partner)| {
                    has_partner || matched.as_ref().is_some_and(|before| before.get_bit(first + row))
                });
                if is_last {
                    table.emit_left(&rows, found, emit)?
                } else {
                    found.for_each(|has_partner| now_matched.append(has_partner))
                }
                first += rows.num_rows();
            }
            partnered.map_or(Ok(()), |partnered| table.emit_unpartnered(&partnered, emit))?;
            if is_last {
                return Ok(());
            }
            matched = Some(now_matched);
        }
    }
}
