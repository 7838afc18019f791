//! What the planner is given and what it hands back: commands, and the nodes that it adds to DataFusion's plans.

mod command;
mod context;
mod fence;
pub mod portable;
mod source;

pub use command::*;
pub use context::{Caller, Context, Host, Moment, Parameters, PastTable, Runtime};
pub use fence::Fence;
pub use source::*;
