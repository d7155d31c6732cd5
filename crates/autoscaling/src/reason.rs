//! Why a group's size changes, or why it does not.

use crate::{
    Party,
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
    let pods = |Tally { count, example }: &Tally| match (&example.party, count) {
        (Party::Owner, 1) => format!("the pod {}", example.example),
        (Party::Owner, _) => format!("{count} pods, such as {}", example.example),
        (Party::Borrower(binding), 1) => format!("a pod of the borrower {binding}"),
        (Party::Borrower(binding), _) => format!("{count} pods, such as those of the borrower {binding}"),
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
                "more machines follow once the new ones are used, since only the scheduler can check the rules of {pods}"
            ),
        ),
        Some((Outcome::DoubtfulMachine, pods)) => (
            Reason::NotDelivering,
            format!("the group gets no machines (see its Ready condition), and no other has room for {pods}"),
        ),
        Some((Outcome::Machine, pods)) => (Reason::WaitingForMachines, format!("there will be room for {pods}")),
        Some((Outcome::Refused, pods)) => (
            Reason::PodsRefused,
            format!("more machines would not help, since the scheduler has not used the new ones for {pods}"),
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
