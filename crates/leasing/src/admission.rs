//! Whether one more pod fits a lease.

use crate::{Quantity, Resources, resources::text};

/// The requests of the pods that already hold a part of the lease.
#[derive(Clone, Debug, Default)]
pub struct Occupancy {
    pub staying: Resources,
    /// The requests of terminating pods. The scheduler may already have given their room away.
    pub leaving: Resources,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fit {
    Now,
    OnceOthersHaveLeft,
    /// The pod does not fit. The reason is a kubelet's, `OutOf<resource>`.
    No {
        reason: String,
        message: String,
    },
}

pub fn fit(wanted: &Resources, lease: &Resources, occupancy: &Occupancy) -> Fit {
    let mut fit = Fit::Now;
    for (name, amount) in wanted.iter().filter(|(_, amount)| *amount > Quantity::ZERO) {
        let (used, lent) = (occupancy.staying.get(name), lease.get(name));
        if amount > lent - used {
            let [amount, used, lent] = [amount, used, lent].map(|quantity| text(name, quantity));
            let message = format!(
                "Pod was rejected: the lease has too little {name}: requested {amount}, used {used}, lent {lent}"
            );
            return Fit::No { reason: format!("OutOf{name}"), message };
        }
        if amount > lent - used - occupancy.leaving.get(name) {
            fit = Fit::OnceOthersHaveLeft;
        }
    }
    fit
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::resources;

    #[test]
    fn admits_up_to_the_lease_and_no_further() {
        let lease = resources("cpu=2,memory=1Gi,pods=2");
        for (wanted, staying, leaving, expected) in [
            ("cpu=2,pods=1", "", "", "now"),
            ("cpu=2001m,pods=1", "", "", "OutOfcpu"),
            ("cpu=1,pods=1", "cpu=1001m,pods=1", "", "OutOfcpu"),
            ("cpu=0,pods=1", "cpu=3,pods=1", "", "now"),
            ("pods=1", "pods=2", "", "OutOfpods"),
            ("a.io/gpu=1,pods=1", "", "", "OutOfa.io/gpu"),
            ("cpu=1,pods=1", "", "cpu=2,pods=1", "later"),
            ("cpu=1,memory=2Gi", "", "cpu=2", "OutOfmemory"),
        ] {
            let occupancy = Occupancy { staying: resources(staying), leaving: resources(leaving) };
            let outcome = match fit(&resources(wanted), &lease, &occupancy) {
                Fit::Now => "now".to_owned(),
                Fit::OnceOthersHaveLeft => "later".to_owned(),
                Fit::No { reason, .. } => reason,
            };
            assert_eq!(outcome, expected, "{wanted} beside {staying}");
        }
    }
}
