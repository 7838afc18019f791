//! A fold in the two forms that DataFusion runs: over one group or window, and over many groups.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, LargeBinaryBuilder};
use datafusion::arrow::compute::concat;
use datafusion::common::{Result as DfResult, ScalarValue};
use datafusion::logical_expr::{Accumulator, EmitTo, GroupsAccumulator};
use lakewire_values::functions::Totals;
use lakewire_values::{Result, supervisor};

use super::Fold;
use super::gather::elements;
use super::kept::Kept;
use super::packing::Packer;
use super::shortcuts::{Member, Winners, add_to_totals};
use crate::kernels::growth::Growth;
use crate::{IntoDataFusion, IntoSql, columns};

/// Results become a column each time that their groups add up to this, since a column holds them in less room.
const PIECE_BYTES: usize = 1 << 20;

/// Fewer rows than this, as a running window adds, are not worth a shortcut.
const MANY_ROWS: usize = 1000;

#[derive(Debug)]
pub(super) struct OneGroup {
    pub fold: Fold,
    pub kept: Kept,
    /// Whether rows leave again, as they do a sliding frame. Nothing can then stand in for them.
    pub slides: bool,
    /// A window asks for a result at each row.
    pub results: Growth,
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
        let (columns, rows) = self.passing(columns);
        let (members, packer) = (rows.map(|row| (row, 0)), Packer::new(columns));
        let may_cut_short = !self.slides && columns[0].len() >= MANY_ROWS;
        if may_cut_short && let Some(step) = self.fold.step() {
            let mut totals = [Totals::default()];
            add_to_totals(step, columns, members, &mut totals).external()?;
            self.kept.add_totals(totals[0]);
        } else if may_cut_short && let Some(order) = self.fold.contest(columns) {
            Winners::default()
                .among(members, 1, &order)
                .into_iter()
                .for_each(|(row, _)| self.kept.add_row(&packer, row));
        } else {
            members.for_each(|(row, _)| self.kept.add_row(&packer, row));
        }
        self.add(&[])
    }

    fn retract_batch(&mut self, columns: &[ArrayRef]) -> DfResult<()> {
        self.kept.remove_first(&self.fold, self.passing(columns).1.count()).external()
    }

    fn supports_retract_batch(&self) -> bool {
        self.slides
    }

    fn state(&mut self) -> DfResult<Vec<ScalarValue>> {
        if self.fold.gathered_element().is_some() {
            return Ok(vec![self.evaluate()?]);
        }
        Ok(vec![ScalarValue::LargeBinary(Some(std::mem::take(&mut self.kept).into_bytes()))])
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> DfResult<()> {
        match states[0].as_list_opt() {
            Some(gathered) => self.update_batch(&[elements(gathered)]),
            None => states[0].as_binary::<i64>().iter().flatten().try_for_each(|packed| self.add(packed)),
        }
    }

    fn evaluate(&mut self) -> DfResult<ScalarValue> {
        let value = self.kept.result(&self.fold).external()?;
        self.results.add(&value).and_then(|()| columns::scalar(value, &self.fold.result)).external()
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
    /// Where the function has a step, these stand for the rows in place of `groups`.
    totals: Vec<Totals>,
    winners: Winners,
}

fn passes(filter: Option<&BooleanArray>, row: usize) -> bool {
    filter.is_none_or(|filter| filter.is_valid(row) && filter.value(row))
}

impl Groups {
    pub fn new(fold: Fold) -> Self {
        Self { fold, groups: Vec::new(), heap_size: 0, totals: Vec::new(), winners: Winners::default() }
    }

    fn add_rows(&mut self, columns: &[ArrayRef], mut members: impl Iterator<Item = Member>) -> Result<()> {
        let packer = Packer::new(columns);
        members.try_for_each(|(row, group)| self.change(group, |kept| kept.add_row(&packer, row)))
    }

    #[inline]
    fn change(&mut self, group: usize, add: impl FnOnce(&mut Kept)) -> Result<()> {
        let kept = &mut self.groups[group];
        self.heap_size -= kept.heap_size();
        add(kept);
        let outcome = kept.condense(&self.fold);
        self.heap_size += kept.heap_size();
        outcome
    }

    fn take(&mut self, emit_to: EmitTo) -> Vec<Kept> {
        let mut taken = emit_to.take_needed(&mut self.groups);
        if !self.totals.is_empty() {
            taken
                .iter_mut()
                .zip(emit_to.take_needed(&mut self.totals))
                .for_each(|(kept, totals)| kept.add_totals(totals));
        }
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
        let members = groups.iter().copied().enumerate().filter(|(row, _)| passes(filter, *row));
        let added = if let Some(step) = self.fold.step() {
            self.totals.resize(count, Totals::default());
            add_to_totals(step, columns, members, &mut self.totals)
        } else if let Some(order) = self.fold.contest(columns) {
            let winners = self.winners.among(members, count, &order);
            self.add_rows(columns, winners.into_iter())
        } else {
            self.add_rows(columns, members)
        };
        added.external()
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], count: usize) -> DfResult<()> {
        self.groups.resize_with(count, Kept::default);
        let mut states = states[0].as_binary::<i64>().iter().zip(groups);
        states
            .try_for_each(|(packed, group)| self.change(*group, |kept| kept.add(packed.unwrap_or_default())))
            .external()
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
        let (mut states, mut packed, packer) = (LargeBinaryBuilder::new(), Vec::new(), Packer::new(columns));
        for row in 0..columns[0].len() {
            packed.clear();
            if passes(filter, row) {
                packer.pack_row(row, &mut packed);
            }
            states.append_value(&packed);
        }
        Ok(vec![Arc::new(states.finish())])
    }

    fn size(&self) -> usize {
        self.groups.capacity() * size_of::<Kept>()
            + self.heap_size
            + self.totals.capacity() * size_of::<Totals>()
            + self.winners.size()
    }
}
