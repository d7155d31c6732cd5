//! Decides whether the worker has the Services and NetworkPolicies that a pod needs.

use std::sync::Arc;

use kubeocean_translate::{
    Labels,
    network::{NetworkTerms, policy::isolation_labels},
    pod::{VirtualPod, isolated::IsolatedRoutes, physical::Translated},
};

use super::actions::{PodPlan, warn};
use crate::model::{
    keys::NamespaceName,
    network_policies::{Outcome, SelectingPolicy},
    node_state::WaitReason,
    services::ServicesReadiness,
    settings::Settings,
};

pub const NOT_ENFORCED: &str = "NetworkPolicyNotEnforced";

#[derive(Default)]
pub struct PodNetwork {
    pub terms: Arc<NetworkTerms>,
    /// Present for a pod that is yet to start, and takes the variables of mirrored Services.
    pub services: Option<ServicesReadiness>,
    /// Also while its namespace has no Service: a container reads them again when it restarts.
    pub takes_variables: bool,
    /// The policies that select it. `None` until the policies have been listed.
    pub policies: Option<Vec<SelectingPolicy>>,
}

#[derive(Debug, PartialEq)]
pub enum PoliciesReadiness {
    /// Also for a pod that no policy selects.
    InForce,
    /// Something has yet to be listed or written. There is a message if that has failed.
    Pending(Option<String>),
    NotHonoured(String),
}

impl PodNetwork {
    pub fn isolated_routes(&self, settings: &Settings) -> Option<IsolatedRoutes> {
        settings
            .spec
            .is_isolated()
            .then(|| IsolatedRoutes::new(settings.spec.api_server_address.as_deref(), &self.terms))
    }

    /// A pod is closed as its policies say, whether they are written or not.
    pub fn isolation_labels(&self, settings: &Settings) -> Labels {
        let selecting = self.policies.iter().flatten().filter(|_| self.terms.allows_policies);
        let resolvers = if settings.spec.is_isolated() { self.terms.resolvers.as_slice() } else { &[] };
        isolation_labels(selecting.map(|one| &*one.policy), resolvers)
    }

    /// Adds what the owner's consent makes possible.
    pub fn add_to(&self, mut translated: Translated, pod: &VirtualPod, settings: &Settings) -> Translated {
        if self.terms.allows_services || self.terms.allows_policies {
            translated = translated.selectable(pod, &self.terms, self.isolation_labels(settings));
        }
        if self.takes_variables { translated.with_service_variables(pod) } else { translated }
    }

    /// What the pod waits for while its policies are not in force.
    pub fn policies_wait(&self, pod: &VirtualPod) -> WaitReason {
        match self.policies {
            Some(_) => WaitReason::NetworkPolicies(NamespaceName::new(&pod.id.namespace)),
            None => WaitReason::Caches,
        }
    }

    pub fn policies_readiness(&self, settings: &Settings) -> PoliciesReadiness {
        let (has_consent, Some(policies)) = (self.terms.allows_policies, &self.policies) else {
            let must_know = self.terms.allows_policies || settings.spec.require_network_policies;
            return if must_know { PoliciesReadiness::Pending(None) } else { PoliciesReadiness::InForce };
        };
        let mut readiness = PoliciesReadiness::InForce;
        for SelectingPolicy { policy, outcome } in policies {
            let name = &policy.id.name;
            match outcome {
                _ if !has_consent => {
                    return PoliciesReadiness::NotHonoured(format!(
                        "The NetworkPolicy {name} does not hold on this vnode, since the worker's owner has not set \
                         networkPolicy.translate"
                    ));
                }
                None => return PoliciesReadiness::Pending(None),
                Some(Outcome::Failing(why)) => {
                    return PoliciesReadiness::Pending(Some(format!("Waiting for the NetworkPolicy {name}: {why}")));
                }
                Some(Outcome::Refused(why)) if readiness == PoliciesReadiness::InForce => {
                    let message = format!(
                        "The NetworkPolicy {name} cannot be applied in the worker, so what it allows may stay closed: {why}"
                    );
                    readiness = PoliciesReadiness::NotHonoured(message);
                }
                Some(_) => {}
            }
        }
        readiness
    }
}

pub fn warn_once(pod: &VirtualPod, message: String, plan: &mut PodPlan) {
    if plan.history.policy_warning.replace(message.clone()).as_ref() != Some(&message) {
        plan.run([warn(&pod.id, NOT_ENFORCED, message)]);
    }
}
