//! How many machines each node group needs. Nothing here does I/O or reads a clock.
//!
//! [`WaitingPod`] reads a pod that the scheduler could not place, and [`Demand`] counts like ones. [`plan`] packs those into
//! the machines that are there or on their way, adds machines for the rest, and gives back the ones that nobody needs.

mod bins;
mod demand;
mod group;
mod memory;
mod packing;
mod placement;
mod plan;
mod pod;
mod reason;
mod shrink;

pub use demand::{Demand, Party};
pub use group::{Cordon, Group, Machine, MachineState, Workloads};
pub use memory::Memory;
pub use placement::{NodeShape, Placement};
pub use plan::{Decision, plan};
pub use pod::WaitingPod;
pub use reason::Reason;
