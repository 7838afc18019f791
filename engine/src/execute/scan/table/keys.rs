//! The keys of a join's build side, by which a scan of its other side drops rows before their other columns are decoded.

use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::compute::{filter, is_not_null};
use datafusion::common::{NullEquality, Result};
use parking_lot::Mutex;

use super::compact::WholeNumbers;

/// With fewer, the filter lets too many other keys through.
const BITS_PER_KEY: u64 = 32;
/// These fit a processor's cache.
const FEW_BITS: u64 = 1 << 23;
const MOST_BITS: u64 = 1 << 28;

/// A join fills it each time that it runs, as in a recursion, and before any scan that holds it starts.
#[derive(Clone, Default)]
pub(crate) struct KeySlot(Arc<Mutex<Option<Arc<KeyFilter>>>>);

impl KeySlot {
    pub fn fill(&self, keys: Option<KeyFilter>) {
        *self.0.lock() = keys.map(Arc::new);
    }

    pub(super) fn keys(&self) -> Option<Arc<KeyFilter>> {
        self.0.lock().clone()
    }
}

/// It lets all the keys through, and may let others.
pub(crate) struct KeyFilter {
    pub(super) least: i64,
    pub(super) greatest: i64,
    words: Vec<u64>,
    /// A key's bit is its distance from the least, times one and shifted by the other. Near keys get a bit each, and others a hash.
    mixing: (u64, u32),
}

impl KeyFilter {
    /// It lets no NULL through, so there is none where a NULL has a partner.
    pub fn new(columns: Vec<ArrayRef>, nulls: NullEquality) -> Result<Option<Self>> {
        if nulls == NullEquality::NullEqualsNull && columns.iter().any(|column| column.logical_null_count() > 0) {
            return Ok(None);
        }
        let present = |column: ArrayRef| match column.null_count() {
            0 => Ok(column),
            _ => filter(&column, &is_not_null(&column)?),
        };
        let columns = columns.into_iter().map(present).collect::<Result<Vec<_>, _>>()?;
        let Some(keys) = columns.iter().map(|column| WholeNumbers::of(column)).collect::<Option<Vec<_>>>() else {
            return Ok(None);
        };
        let (mut least, mut greatest) = (i64::MAX, i64::MIN);
        keys.iter().for_each(|keys| keys.for_each(|key| (least, greatest) = (least.min(key), greatest.max(key))));
        let count = columns.iter().map(|column| column.len() as u64).sum::<u64>();
        let hashed = (count * BITS_PER_KEY).next_power_of_two().clamp(64, MOST_BITS);
        let (bits, mixing) = match greatest.abs_diff(least) {
            span if span < (hashed * 4).clamp(FEW_BITS.min(hashed << 10), MOST_BITS) => (span + 1, (1, 0)),
            _ => (hashed, (0x9e37_79b9_7f4a_7c15, 64 - hashed.ilog2())),
        };
        let mut filter = Self { least, greatest, words: vec![0; bits.div_ceil(64) as usize], mixing };
        for keys in &keys {
            keys.for_each(|key| {
                let bit = filter.bit(key);
                filter.words[bit / 64] |= 1 << (bit % 64);
            });
        }
        Ok(Some(filter))
    }

    fn bit(&self, key: i64) -> usize {
        ((key.wrapping_sub(self.least) as u64).wrapping_mul(self.mixing.0) >> self.mixing.1) as usize
    }

    #[inline]
    pub(super) fn may_have(&self, key: i64) -> bool {
        let bit = self.bit(key);
        self.words.get(bit / 64).is_some_and(|word| word >> (bit % 64) & 1 == 1)
    }
}
