//! The Services by which leased pods reach the computing cluster's API server and DNS.

use k8s_openapi::api::{core::v1::Service, discovery::v1::EndpointSlice};
use kube::Client;
use kubeocean_runtime::{Cache, Object, Objects, together};
use kubeocean_translate::{
    endpoints::{Mirrored, Targets},
    pod::network::Routes,
};

/// The port of the worker chart's Service for the API server.
const MIRROR_API_PORT: u64 = 443;

/// The API server's or the DNS Service in the computing cluster.
pub struct OriginalService {
    pub mirrored: Mirrored,
    pub slices: Cache<Targets>,
    /// The address and port of its `-intranet` twin.
    pub intranet: Cache<(String, u64)>,
}

impl OriginalService {
    pub fn new(client: &Client, mirrored: Mirrored) -> Self {
        let load_balancer = |service: Object| {
            let address = service.data["status"]["loadBalancer"]["ingress"][0]["ip"].as_str()?;
            Some((address.to_owned(), service.data["spec"]["ports"][0]["port"].as_u64()?))
        };
        let slices = Objects::of::<EndpointSlice>(client).within(mirrored.namespace);
        Self {
            slices: Cache::new(slices, |slice| Some(Targets::read(&slice.data)))
                .with_labels(&format!("kubernetes.io/service-name={}", mirrored.service)),
            intranet: Cache::new(Objects::of::<Service>(client).within(mirrored.namespace), load_balancer)
                .named(&mirrored.intranet_service()),
            mirrored,
        }
    }

    pub async fn watch(&self) {
        together!(self.slices.watch(), self.intranet.watch()).await;
    }
}

#[derive(Clone, Copy)]
pub struct NetworkView<'a> {
    pub originals: &'a [OriginalService; 2],
    /// The cluster IPs of the mount namespace's Services.
    pub mirrors: &'a Cache<String>,
}

impl NetworkView<'_> {
    pub fn is_synced(&self) -> bool {
        self.mirrors.is_synced() && self.originals.iter().all(|service| service.intranet.is_synced())
    }

    pub fn cluster_ip(&self, mirror: &str) -> Option<String> {
        self.mirrors.get(&self.mirrors.objects().key(mirror)).map(|address| address.to_string())
    }

    /// Where a new pod finds the two Services. The error is the name of a Service that the worker lacks.
    pub fn routes(&self) -> Result<Routes, &'static str> {
        let address = |service: &OriginalService| match service.intranet.only() {
            Some(intranet) => Ok(intranet.0.clone()),
            None => self.cluster_ip(service.mirrored.mirror).ok_or(service.mirrored.mirror),
        };
        let [api, dns] = self.originals;
        let api_intranet = api.intranet.only();
        Ok(Routes {
            api_address: address(api)?,
            api_port: api_intranet.as_ref().map_or(MIRROR_API_PORT, |intranet| intranet.1),
            api_address_is_certified: api_intranet.is_some(),
            dns_address: address(dns)?,
        })
    }
}
