//! Giving the physical pod the host name that the virtual pod would have on a real node.

use super::{Refusal, VirtualPod};
use crate::{
    json,
    names::{self, LONGEST_LABEL},
};

pub(super) struct Naming {
    pub pod_name: String,
    /// The physical pod's `spec.hostname`.
    pub hostname: Result<Option<String>, Refusal>,
}

pub(super) fn choose(pod: &VirtualPod, cluster_domain: &str) -> Naming {
    let id = &pod.id;
    let given = pod.spec["hostname"].as_str().unwrap_or(&id.name);
    let mut wanted = given[..given.floor_char_boundary(LONGEST_LABEL)].trim_end_matches(['-', '.']).to_owned();
    let subdomain = json::text(&pod.spec["subdomain"]);
    if pod.spec["setHostnameAsFQDN"] == true && !subdomain.is_empty() {
        wanted = format!("{wanted}.{subdomain}.{}.svc.{cluster_domain}", id.namespace);
    }

    let pod_name = names::physical(&id.namespace, &id.name);
    if wanted.len() > LONGEST_LABEL {
        let why = format!("makes the host name {wanted}, which is longer than {LONGEST_LABEL} characters");
        Naming { pod_name, hostname: Err(Refusal::new("spec.setHostnameAsFQDN", why)) }
    } else if wanted.contains('.') {
        // `spec.hostname` takes no dots. But a kubelet cuts the pod's name to 63 characters and trims the dashes.
        Naming { pod_name: format!("{wanted:-<LONGEST_LABEL$}{}", names::hash(&id.key())), hostname: Ok(None) }
    } else {
        Naming { pod_name, hostname: Ok(Some(wanted)) }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::fixtures::{seeded, virtual_pod};

    /// What a kubelet makes of a pod's name and `spec.hostname`.
    fn on_a_kubelet(name: &str, hostname: Option<&str>) -> String {
        let name = hostname.unwrap_or(name);
        name[..name.len().min(63)].trim_end_matches(['-', '.']).to_owned()
    }

    #[test]
    fn a_full_host_name_has_the_virtual_namespace_and_a_limit() {
        let pod =
            |subdomain: &str| virtual_pod(json!({ "spec": { "subdomain": subdomain, "setHostnameAsFQDN": true } }));
        let naming = choose(&pod("db"), "example.org");
        assert_eq!(on_a_kubelet(&naming.pod_name, naming.hostname.unwrap().as_deref()), "app.db.team.svc.example.org");
        assert_eq!(choose(&pod(&"d".repeat(50)), "example.org").hostname.unwrap_err().field, "spec.setHostnameAsFQDN");
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn any_name_gives_the_same_host_name(name in "([a-z]([a-z-]{0,70}[a-z])?\\.){0,3}[a-z]{1,20}") {
            let naming = choose(&virtual_pod(json!({ "metadata": { "name": name } })), "cluster.local");
            prop_assert!(names::is_object_name(&naming.pod_name));
            prop_assert_eq!(on_a_kubelet(&naming.pod_name, naming.hostname.unwrap().as_deref()), on_a_kubelet(&name, None));
        }
    }
}
