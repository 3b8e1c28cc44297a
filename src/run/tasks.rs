//! The tasks of each phase, which follow from the plan and from what the phases before it made.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::records::Shares;
use crate::columns::packed::Packed;
use crate::error::Result;
use crate::function::join::JoinPlan;
use crate::plan::dataflow::{Reducer, Shuffle};
use crate::plan::graph::Source;
use crate::plan::{Blueprint, reducers};
use crate::settings::Settings;
use crate::shuffle::partition::RangePartitioner;
use crate::shuffle::ranges;
use crate::shuffle::spill::Spill;
use crate::task::join::Broadcast;
use crate::task::{Feed, ReduceTask, Task};

/// A run between two phases.
pub(super) struct Progress<'a> {
    pub blueprint: &'a Blueprint,
    pub finished: &'a [Source],
    pub feeds: Vec<&'a Feed>,
}

impl Progress<'_> {
    fn spills(&self, stage: usize, side: Option<usize>) -> impl Iterator<Item = &Spill> + Clone {
        let feeds =
            self.feeds.iter().filter(move |feed| feed.stage == stage && side.is_none_or(|side| side == feed.side));
        feeds.flat_map(|feed| &feed.spills)
    }

    fn shuffle(&self, phase: Source) -> Option<(usize, &Shuffle)> {
        self.blueprint.flow.shuffles().find(|(stage, _)| phase == Source::Stage(*stage))
    }

    /// The joins whose small side is complete and has proved small enough. Every worker finds the same ones.
    pub(super) fn broadcasts(&self) -> BTreeMap<usize, Broadcast> {
        let broadcast = |(stage, shuffle): (usize, &Shuffle)| {
            let (Reducer::Join(join), Some(planned)) =
                (&shuffle.reducer, self.blueprint.plan.shuffles[&stage].broadcast)
            else {
                return None;
            };
            let feeders = self.blueprint.phases_before(self.blueprint.flow.graph.sources[stage][planned.side]);
            let spills = self.spills(stage, Some(planned.side));
            let (rows, bytes) = spills
                .clone()
                .flat_map(|spill| &spill.blocks)
                .fold((0, 0), |(rows, bytes), block| (rows + block.rows, bytes + block.decoded));
            let is_ready = feeders.iter().all(|phase| self.finished.contains(phase))
                && JoinPlan::table_bytes(rows, bytes) <= planned.limit;
            is_ready.then(|| (stage, Broadcast::new(join, planned.side, spills.cloned().collect())))
        };
        self.blueprint.flow.shuffles().filter_map(broadcast).collect()
    }

    /// Shares out the shuffle that `phase` reads, by the sizes that were measured.
    pub(super) fn share_out(&self, phase: Source, settings: &Settings) -> Result<Shares> {
        let Some((stage, shuffle)) = self.shuffle(phase).filter(|(stage, _)| !self.broadcasts().contains_key(stage))
        else {
            return Ok(Shares::default());
        };
        let plan = &self.blueprint.plan.shuffles[&stage];
        let sizes = reducers::partition_sizes(plan.partitions, self.spills(stage, None));
        if !shuffle.is_by_range() || plan.boundaries.is_some() {
            return Ok(Shares { partitions: reducers::assign(shuffle, plan, &sizes, settings), boundaries: None });
        }
        let tasks = plan.reducers.unwrap_or_else(|| reducers::task_count(false, sizes.iter().sum(), settings) as u32);
        let boundaries = ranges::boundaries(&shuffle.key, &shuffle.key_schema()?, self.spills(stage, None), tasks)?;
        Ok(Shares { partitions: (0..tasks).map(|task| task..task + 1).collect(), boundaries: Some(Packed(boundaries)) })
    }

    pub(super) fn tasks(&self, phase: Source, shares: Shares) -> Result<Vec<Task>> {
        if let Source::Input(input) = phase {
            return Ok(self.blueprint.plan.inputs[input]
                .tasks
                .iter()
                .map(|splits| Task::Map { input, splits: splits.clone() })
                .collect());
        }
        let Some((stage, shuffle)) = self.shuffle(phase) else { return Ok(Vec::new()) };
        let task = |partitions, sides, ranges| Task::Reduce(ReduceTask { stage, partitions, sides, ranges });
        let Some(Packed(boundaries)) = shares.boundaries else {
            let sides = Arc::new([0, 1].map(|side| self.spills(stage, Some(side)).cloned().collect()));
            return Ok(shares
                .partitions
                .into_iter()
                .map(|partitions| task(partitions, Arc::clone(&sides), None))
                .collect());
        };
        let ranges = Arc::new(RangePartitioner::new(shuffle.key.clone(), boundaries)?);
        let overlaps = |side| ranges::overlaps(&ranges, self.spills(stage, Some(side)), shares.partitions.len() as u32);
        let sides = overlaps(0)?.into_iter().zip(overlaps(1)?).map(|(left, right)| Arc::new([left, right]));
        Ok(shares
            .partitions
            .iter()
            .zip(sides)
            .map(|(partitions, sides)| task(partitions.clone(), sides, Some(ranges.clone())))
            .collect())
    }
}
