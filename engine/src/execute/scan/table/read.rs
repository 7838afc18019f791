//! One partition of a scan, from its share of the row groups to its batches.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_optimizer::pruning::PruningPredicate;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::{BaselineMetrics, MetricBuilder};
use futures::{Stream, StreamExt, TryStreamExt, stream};
use lakewire_catalog::DataFile;
use lakewire_planner::IntoSql;
use lakewire_values::Result;

use super::conditions::Conditions;
use super::file::{OpenFile, Part};
use super::group::RowGroup;
use super::{ROWS_READ, TableScanExec};
use crate::runtime::memory::make_room;
use crate::storage::ROW_GROUP_ROWS;

/// How many footers, and how many row groups, are on their way from a bucket at once.
const AHEAD: usize = 4;

/// A file is dealt out in slices, so that nobody needs its footer to know whose it is.
fn slices(file: &DataFile) -> usize {
    (file.rows as usize).div_ceil(ROW_GROUP_ROWS)
}

/// Each slice goes to whoever has the fewest rows so far.
fn hand(files: &[Arc<DataFile>], player: usize, players: usize) -> Vec<(Arc<DataFile>, Vec<bool>)> {
    let mut loads = vec![0; players];
    let deal = |file: &Arc<DataFile>| {
        let is_own = |slice: usize| {
            let taker = (0..players).min_by_key(|taker| loads[*taker]).unwrap_or_default();
            loads[taker] += ROW_GROUP_ROWS.min(file.rows as usize - slice * ROW_GROUP_ROWS);
            taker == player
        };
        (file.clone(), Vec::from_iter((0..slices(file)).map(is_own)))
    };
    files.iter().map(deal).filter(|(_, own)| own.contains(&true)).collect()
}

impl TableScanExec {
    pub(super) fn read(
        &self,
        partition: usize,
        batch_rows: usize,
    ) -> Result<impl Stream<Item = Result<RecordBatch>> + use<>> {
        let (scan, (task, tasks), partitions) =
            (Arc::new(self.clone()), self.task, self.properties.partitioning.partition_count());
        let (metrics, read) = (
            BaselineMetrics::new(&self.metrics, partition),
            MetricBuilder::new(&self.metrics).counter(ROWS_READ, partition),
        );
        let mut conditions = Conditions::new(&self.filters, &self.keys, &self.table.schema)?;
        let mut used = self.columns.clone();
        used.extend(self.filters.iter().flat_map(collect_columns).map(|column| column.index()));
        used.extend(self.keys.iter().map(|(column, _)| *column));
        used.sort_unstable();
        used.dedup();
        let (used, ahead) =
            (Arc::<[usize]>::from(used), if self.table.folder.local_path().is_some() { 1 } else { AHEAD });

        let open = {
            let (scan, skipping) = (scan.clone(), self.skipping_predicate());
            move |(file, own): (_, Vec<bool>)| {
                let (scan, skipping) = (scan.clone(), skipping.clone());
                async move { scan.groups_to_read(OpenFile::new(scan.table.clone(), file).await?, &own, skipping.as_deref()) }
            }
        };
        let files = stream::iter(hand(&self.table.files, partition * tasks + task, partitions * tasks));
        let groups = files.map(open).buffered(ahead).map_ok(|groups| stream::iter(groups).map(Ok)).try_flatten();
        let opened = used.clone();
        let groups = groups.map_ok(move |(file, part): (_, Part)| {
            let used = opened.clone();
            async move {
                // So that a cancel gets through, even where no row passes.
                if part.rows.len() > batch_rows {
                    tokio::task::yield_now().await;
                }
                RowGroup::open(file, part, used).await
            }
        });
        let (time, mut left) = (metrics.elapsed_compute().clone(), self.fetch.unwrap_or(usize::MAX));
        let narrow = move |group: Result<RowGroup>| {
            let (_timer, mut group) = (time.timer(), group?);
            let _room = make_room(group.undecoded_bytes(&used))?;
            read.add(group.selection.count());
            conditions.apply(&mut group, batch_rows)?;
            if group.selection.count() > left {
                group.selection.retain(|place, _| place < left);
            }
            left -= group.selection.count();
            Result::<_>::Ok(stream::iter(group.into_batches(&scan.columns, scan.schema(), batch_rows)?))
        };
        let batches = groups.try_buffered(ahead).map(narrow).try_flatten();
        Ok(batches.inspect_ok(move |batch| metrics.record_output(batch.num_rows())))
    }

    /// A row group is in the slice that has its first row.
    fn groups_to_read(
        &self,
        file: Arc<OpenFile>,
        own: &[bool],
        skipping: Option<&PruningPredicate>,
    ) -> Result<Vec<(Arc<OpenFile>, Part)>> {
        let may_match =
            skipping.filter(|_| file.groups().len() > 1).map(|skipping| skipping.prune(&*file)).transpose().sql()?;
        let mut first_row = 0;
        let is_wanted = |number: &usize| {
            let slice = (first_row / ROW_GROUP_ROWS).min(own.len() - 1);
            first_row += file.groups()[*number].num_rows() as usize;
            let may_join = self.keys.iter().all(|(column, keys)| {
                let bounds = keys.keys().zip(file.bounds(*number, self.table.schema.field(*column)));
                bounds.is_none_or(|(keys, (least, greatest))| keys.least <= greatest && least <= keys.greatest)
            });
            own[slice] && may_join && may_match.as_ref().is_none_or(|may_match| may_match[*number])
        };
        Ok((0..file.groups().len())
            .filter(is_wanted)
            .flat_map(|number| file.parts(number))
            .map(|part| (file.clone(), part))
            .collect())
    }
}
