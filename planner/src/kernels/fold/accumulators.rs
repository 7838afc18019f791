//! A fold in the two forms that DataFusion runs: over one group or window, and over many groups.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, LargeBinaryBuilder};
use datafusion::arrow::compute::concat;
use datafusion::common::{Result as DfResult, ScalarValue};
use datafusion::logical_expr::{Accumulator, EmitTo, GroupsAccumulator};
use lakewire_values::{Result, supervisor};

use super::Fold;
use super::kept::{Kept, pack_row};
use crate::{IntoDataFusion, IntoSql, columns};

/// Results become a column each time that their groups add up to this, since a column holds them in less room.
const PIECE_BYTES: usize = 1 << 20;

#[derive(Debug)]
pub(super) struct OneGroup {
    pub fold: Fold,
    pub kept: Kept,
    /// Whether rows leave again, as they do a sliding frame. Nothing can then stand in for them.
    pub slides: bool,
}

impl OneGroup {
    fn add(&mut self, packed: &[u8]) -> DfResult<()> {
        self.kept.add(packed);
        if self.slides { Ok(()) } else { self.kept.condense(&self.fold).external() }
    }

    /// The aggregate's own columns, and the rows that pass its filter.
    fn passing<'c>(&self, columns: &'c [ArrayRef]) -> (&'c [ArrayRef], impl Iterator<Item = usize> + use<'c>) {
        let (own, filter) = columns.split_at(self.fold.width());
        let filter = filter.first().map(|filter| filter.as_boolean());
        (own, (0..own[0].len()).filter(move |row| passes(filter, *row)))
    }
}

impl Accumulator for OneGroup {
    fn update_batch(&mut self, columns: &[ArrayRef]) -> DfResult<()> {
        let ((columns, rows), mut packed) = (self.passing(columns), Vec::new());
        rows.for_each(|row| pack_row(columns, row, &mut packed));
        self.add(&packed)
    }

    fn retract_batch(&mut self, columns: &[ArrayRef]) -> DfResult<()> {
        self.kept.remove_first(&self.fold, self.passing(columns).1.count()).external()
    }

    fn supports_retract_batch(&self) -> bool {
        self.slides
    }

    fn state(&mut self) -> DfResult<Vec<ScalarValue>> {
        Ok(vec![ScalarValue::LargeBinary(Some(std::mem::take(&mut self.kept).into_bytes()))])
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> DfResult<()> {
        states[0].as_binary::<i64>().iter().flatten().try_for_each(|packed| self.add(packed))
    }

    fn evaluate(&mut self) -> DfResult<ScalarValue> {
        self.kept.result(&self.fold).and_then(|value| columns::scalar(value, &self.fold.result)).external()
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.kept.heap_size()
    }
}

pub(super) struct Groups {
    fold: Fold,
    groups: Vec<Kept>,
    /// Of all the groups.
    heap_size: usize,
}

fn passes(filter: Option<&BooleanArray>, row: usize) -> bool {
    filter.is_none_or(|filter| filter.is_valid(row) && filter.value(row))
}

impl Groups {
    pub fn new(fold: Fold) -> Self {
        Self { fold, groups: Vec::new(), heap_size: 0 }
    }

    fn add(&mut self, group: usize, packed: &[u8]) -> DfResult<()> {
        let kept = &mut self.groups[group];
        self.heap_size -= kept.heap_size();
        kept.add(packed);
        let outcome = kept.condense(&self.fold);
        self.heap_size += kept.heap_size();
        outcome.external()
    }

    fn take(&mut self, emit_to: EmitTo) -> Vec<Kept> {
        let taken = emit_to.take_needed(&mut self.groups);
        self.heap_size = self.groups.iter().map(Kept::heap_size).sum();
        taken
    }

    fn results(&self, groups: Vec<Kept>) -> Result<ArrayRef> {
        let (mut pieces, mut values, mut bytes) = (Vec::new(), Vec::new(), 0);
        for kept in groups {
            values.push(kept.result(&self.fold)?);
            bytes += size_of::<Kept>() + kept.heap_size();
            if bytes >= PIECE_BYTES {
                supervisor().check()?;
                pieces.push(columns::array(std::mem::take(&mut values), &self.fold.result)?);
                bytes = 0;
            }
        }
        pieces.push(columns::array(values, &self.fold.result)?);
        concat(&Vec::from_iter(pieces.iter().map(AsRef::as_ref))).sql()
    }
}

impl GroupsAccumulator for Groups {
    fn update_batch(
        &mut self,
        columns: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        count: usize,
    ) -> DfResult<()> {
        self.groups.resize_with(count, Kept::default);
        let mut packed = Vec::new();
        for (row, group) in groups.iter().enumerate().filter(|(row, _)| passes(filter, *row)) {
            packed.clear();
            pack_row(columns, row, &mut packed);
            self.add(*group, &packed)?;
        }
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], count: usize) -> DfResult<()> {
        self.groups.resize_with(count, Kept::default);
        let mut states = states[0].as_binary::<i64>().iter().zip(groups);
        states.try_for_each(|(packed, group)| self.add(*group, packed.unwrap_or_default()))
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> DfResult<ArrayRef> {
        let groups = self.take(emit_to);
        self.results(groups).external()
    }

    fn state(&mut self, emit_to: EmitTo) -> DfResult<Vec<ArrayRef>> {
        let groups = self.take(emit_to);
        let bytes = groups.iter().map(|kept| kept.bytes().len()).sum();
        let mut states = LargeBinaryBuilder::with_capacity(groups.len(), bytes);
        groups.into_iter().for_each(|kept| states.append_value(kept.bytes()));
        Ok(vec![Arc::new(states.finish())])
    }

    fn convert_to_state(&self, columns: &[ArrayRef], filter: Option<&BooleanArray>) -> DfResult<Vec<ArrayRef>> {
        let (mut states, mut packed) = (LargeBinaryBuilder::new(), Vec::new());
        for row in 0..columns[0].len() {
            packed.clear();
            if passes(filter, row) {
                pack_row(columns, row, &mut packed);
            }
            states.append_value(&packed);
        }
        Ok(vec![Arc::new(states.finish())])
    }

    fn size(&self) -> usize {
        self.groups.capacity() * size_of::<Kept>() + self.heap_size
    }
}
