//! A vnode's metrics: its worker kubelet's, cut down to the vnode's own pods and put under their virtual names.

mod kubelets;
mod summary;
mod text;

use std::collections::HashMap;

use axum::response::{IntoResponse, Response};
use http::{StatusCode, header::CONTENT_TYPE};
pub use kubelets::Kubelets;
use kubeocean_runtime::clock;
use kubeocean_translate::pod::{PhysicalPod, PodId};
use serde_json::Value;

use crate::{
    handler::JSON,
    route::{Refusal, Report},
    state::{Proxier, ServedVnode},
};

/// What it takes to rename a physical pod in a kubelet's report.
#[derive(Debug, PartialEq)]
pub struct MeteredPod {
    pub vnode: String,
    name: String,
    uid: String,
    of: PodId,
}

impl MeteredPod {
    pub fn of(physical: PhysicalPod) -> Self {
        Self { vnode: physical.vnode, name: physical.name, uid: physical.uid, of: physical.of }
    }
}

/// The pods that one vnode may show.
struct Roster<'a> {
    vnode: &'a str,
    mount_namespace: &'a str,
    by_physical_name: HashMap<&'a str, &'a MeteredPod>,
}

impl<'a> Roster<'a> {
    fn new(vnode: &'a str, mount_namespace: &'a str, pods: impl IntoIterator<Item = &'a MeteredPod>) -> Self {
        Self {
            vnode,
            mount_namespace,
            by_physical_name: pods.into_iter().map(|pod| (pod.name.as_str(), pod)).collect(),
        }
    }

    fn find(&self, namespace: &str, name: &str) -> Option<&'a MeteredPod> {
        self.by_physical_name.get(name).copied().filter(|_| namespace == self.mount_namespace)
    }
}

pub async fn serve(proxier: &Proxier, vnode: &ServedVnode, report: Report) -> Result<Response, Refusal> {
    if !proxier.options.metrics_enabled {
        return Err((StatusCode::NOT_FOUND, "metrics are turned off".to_owned()));
    }
    if !proxier.physical_pods.is_synced() || !proxier.kubelets.addresses.is_synced() {
        return Err((StatusCode::SERVICE_UNAVAILABLE, "the worker cluster has not answered yet".to_owned()));
    }
    let render = |scraped: &[u8], meter: &mut text::CpuMeter| {
        let pods = proxier.physical_pods.find(&vnode.name);
        let roster = Roster::new(&vnode.name, &proxier.mount_namespace, pods.iter().map(|pod| &**pod));
        let lines = String::from_utf8_lossy(scraped);
        Ok(match report {
            Report::Cadvisor => text::cadvisor(&lines, &roster, false),
            Report::CadvisorByNode => text::cadvisor(&lines, &roster, true),
            Report::Resource => text::resource(&lines, &roster, meter, clock::now()),
            Report::Summary { .. } => {
                let volumes_of = |pod: &PodId| {
                    let listed = proxier.pods.get(&pod.key()).map(|listed| listed.json.read::<Value>());
                    listed.map(|listed| listed["spec"]["volumes"].clone()).unwrap_or_default()
                };
                summary::summary(&serde_json::from_slice(scraped)?, &roster, volumes_of).to_string()
            }
        })
    };
    let body = kubelets::report(proxier, vnode, report, render).await?;
    let content_type = if matches!(report, Report::Summary { .. }) {
        JSON
    } else {
        [(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")]
    };
    Ok((content_type, body).into_response())
}

#[cfg(test)]
fn example_pod() -> MeteredPod {
    let of = PodId { namespace: "team".into(), name: "app".into(), uid: "v-1".into() };
    MeteredPod { vnode: "vnode".into(), name: "app-hash".into(), uid: "p-1".into(), of }
}
