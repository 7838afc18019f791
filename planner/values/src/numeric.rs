//! Exact decimal arithmetic within 38 digits on either side of the point.

use bigdecimal::BigDecimal;

use crate::Result;

pub fn divide(_dividend: &BigDecimal, _divisor: &BigDecimal) -> Result<BigDecimal> {
    todo!()
}
