//! Why a group's size changes, or why it does not.

use crate::{
    packing::{Outcome, Packed, Tally},
    shrink::Shrinking,
};

/// A variant's name is `status.autoscaling.reason`, so renaming one breaks users' scripts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Reason {
    Paused,
    Growing,
    Shrinking,
    AtMaximum,
    AtBorrowedMaximum,
    GrowingCautiously,
    NotDelivering,
    WaitingForMachines,
    PodsRefused,
    MachinesUnneeded,
    PodsDoNotFit,
    #[default]
    Steady,
}

/// `size` is the new one.
pub(crate) fn explain(packed: &Packed, steps: &Shrinking, size: usize) -> (Reason, String) {
    let group = packed.group;
    let pods = |tally: &Tally| match tally.count {
        1 => format!("1 pod ({})", tally.example),
        count => {
            format!("{count} pods (such as {})", tally.example.replace("of the borrower", "those of the borrower"))
        }
    };
    let unneeded = steps.lingering + steps.cordon.len();
    match packed.outcomes.first_key_value().map(|(outcome, tally)| (*outcome, pods(tally))) {
        _ if group.is_paused => (Reason::Paused, "spec.paused is set".to_owned()),
        Some((Outcome::NewMachine, pods)) => (Reason::Growing, format!("no node has room for {pods}")),
        _ if size > group.size => (Reason::Growing, format!("the minimum is {}", group.min)),
        _ if !steps.remove.is_empty() || size < group.size => {
            let why = if group.size > group.max { "the maximum is lower" } else { "no pod needs the other machines" };
            (Reason::Shrinking, why.to_owned())
        }
        Some((Outcome::AtMaximum, pods)) => (Reason::AtMaximum, format!("max leaves no room for {pods}")),
        Some((Outcome::AtBorrowedMaximum, pods)) => {
            (Reason::AtBorrowedMaximum, format!("borrowed.max leaves no room for {pods}"))
        }
        Some((Outcome::OnTrial, pods)) => (
            Reason::GrowingCautiously,
            format!(
                "only the scheduler can check the rules of {pods}, so more machines follow once the new ones are used"
            ),
        ),
        Some((Outcome::DoubtfulMachine, pods)) => (
            Reason::NotDelivering,
            format!("the group gets no machines (see its Ready condition), and no other has room for {pods}"),
        ),
        Some((Outcome::Machine, pods)) => (Reason::WaitingForMachines, format!("there will be room for {pods}")),
        Some((Outcome::Refused, pods)) => (
            Reason::PodsRefused,
            format!("the scheduler left a node empty rather than use it for {pods}, so no more are added for that"),
        ),
        _ if unneeded > 0 => {
            (Reason::MachinesUnneeded, format!("{unneeded} of the machines will go once they have stayed empty"))
        }
        Some((Outcome::DoNotFit, pods)) => {
            (Reason::PodsDoNotFit, format!("no group's labels, taints and size suit {pods}"))
        }
        None => (Reason::Steady, String::new()),
    }
}
