//! The Services by which leased pods reach the computing cluster's API server and DNS.

use std::net::{IpAddr, Ipv4Addr};

use k8s_openapi::api::{core::v1::Service, discovery::v1::EndpointSlice};
use kube::Client;
use kubeocean_api::names::{API_MIRROR, DNS_RESPONDER_PORT};
use kubeocean_runtime::{Cache, Object, Objects, cache::WatchHealth, together};
use kubeocean_translate::{
    endpoints::{Mirrored, Targets},
    network::policy::Detour,
    pod::network::Routes,
};

use super::{binding::SettingsStore, consent::TermsStore, services::Services};
use crate::model::{health::NetworkProblems, objects::ProxierPod};

/// The port of the worker chart's Service for the API server.
const MIRROR_API_PORT: u64 = 443;
const DNS_PORT: u64 = 53;
/// The usual address of NodeLocal DNSCache.
const NODE_LOCAL_DNS: IpAddr = IpAddr::V4(Ipv4Addr::new(169, 254, 20, 10));

/// The API server's or the DNS Service in the computing cluster.
pub struct OriginalService {
    pub mirrored: Mirrored,
    pub slices: Cache<Targets>,
    pub intranet: Cache<Intranet>,
}

/// A Service's `-intranet` twin, once its load balancer is up.
#[derive(Debug, PartialEq)]
pub struct Intranet {
    name: String,
    /// Absent where the load balancer has only a host name.
    address: Option<String>,
    port: u64,
}

impl OriginalService {
    /// `usual` has the Service's usual name, after which its twin is named in every cluster.
    pub fn new(client: &Client, mirrored: Mirrored, usual: Mirrored) -> Self {
        let load_balancer = |service: Object| {
            let ingress = service.data["status"]["loadBalancer"]["ingress"].as_array().filter(|all| !all.is_empty())?;
            let address = ingress.iter().find_map(|ingress| ingress["ip"].as_str()).map(str::to_owned);
            Some(Intranet {
                name: service.metadata.name?,
                address,
                port: service.data["spec"]["ports"][0]["port"].as_u64()?,
            })
        };
        let slices = Objects::of::<EndpointSlice>(client).within(mirrored.namespace);
        Self {
            slices: Cache::new(slices, |slice| Some(Targets::read(&slice.data)))
                .with_labels(&format!("kubernetes.io/service-name={}", mirrored.service)),
            intranet: Cache::new(Objects::of::<Service>(client).within(usual.namespace), load_balancer)
                .named(&usual.intranet_service()),
            mirrored,
        }
    }

    /// The address and port of its twin, if that has an address.
    fn intranet_address(&self) -> Option<(String, u64)> {
        let intranet = self.intranet.only()?;
        Some((intranet.address.clone()?, intranet.port))
    }

    pub async fn watch(&self) {
        together!(self.slices.watch(), self.intranet.watch()).await;
    }
}

#[derive(Clone, Copy)]
pub struct NetworkView<'a> {
    pub originals: &'a [OriginalService; 2],
    pub proxiers: &'a Cache<ProxierPod>,
    pub services: &'a Services,
    pub terms: &'a TermsStore,
    pub settings: &'a SettingsStore,
}

impl<'a> NetworkView<'a> {
    pub fn is_synced(&self) -> bool {
        self.services.mirrors.is_synced() && self.originals.iter().all(|service| service.intranet.is_synced())
    }

    /// The watches of the servers' addresses.
    pub fn watches(&self) -> Vec<&'a WatchHealth> {
        let of_services =
            self.originals.iter().flat_map(|service| [service.slices.health(), service.intranet.health()]);
        of_services.chain([self.proxiers.health()]).collect()
    }

    /// Whether Services are mirrored, and so lookups go to the proxiers.
    pub fn mirrors_services(&self) -> bool {
        self.services.consent.is_given() && !self.settings.get().spec.is_isolated()
    }

    pub fn cluster_ip(&self, mirror: &str) -> Option<String> {
        self.services.by_name(mirror)?.addresses.first().map(ToString::to_string)
    }

    /// Whether the worker's first address family is IPv6.
    pub fn is_ipv6(&self) -> bool {
        self.services.by_name(API_MIRROR).is_some_and(|mirror| mirror.addresses.first().is_some_and(IpAddr::is_ipv6))
    }

    /// The proxiers that take the leased pods' lookups. `None` if those go straight to the cluster's DNS.
    pub fn responders(&self) -> Option<Targets> {
        let mut proxiers = self.proxiers.all();
        let is_older_chart = !proxiers.is_empty() && proxiers.iter().all(|proxier| !proxier.serves_dns);
        proxiers.retain(|proxier| proxier.serves_dns);
        // A proxier that fails its probe, or is stopping, is better than none.
        let rank = |proxier: &ProxierPod| (proxier.is_ready, proxier.is_deleting);
        let best = proxiers.iter().map(|proxier| rank(proxier)).max();
        let chosen =
            proxiers.iter().filter(|proxier| Some(rank(proxier)) == best).flat_map(|proxier| proxier.addresses.clone());
        (self.mirrors_services() && !is_older_chart).then(|| Targets::of_responders(chosen))
    }

    /// The servers that leased pods reach by other addresses than pods here. `None` until those have been listed.
    pub fn detours(&self) -> Option<Vec<Detour>> {
        if self.settings.get().spec.is_isolated() {
            return Some(Vec::new());
        }
        let has_responders = self.mirrors_services();
        if !self.watches().iter().all(|watch| watch.is_synced())
            || has_responders && !self.services.originals.is_synced()
        {
            return None;
        }
        let detour = |service: &OriginalService, protocol| Detour {
            protocol,
            usual: service.slices.all().iter().flat_map(|slice| slice.servers(protocol)).collect(),
            instead: service
                .intranet_address()
                .and_then(|(address, port)| Some((address.parse().ok()?, port)))
                .into_iter()
                .collect(),
        };
        let [api, dns] = self.originals;
        let mut detours = vec![detour(api, "TCP"), detour(dns, "TCP"), detour(dns, "UDP")];
        for detour in detours.iter_mut().skip(1).filter(|_| has_responders) {
            // With a DNS cache on each node, policies name its address or the Service's.
            let service = self.services.originals.get(&format!("{}/{}", dns.mirrored.namespace, dns.mirrored.service));
            let cached = service.iter().flat_map(|service| service.addresses.to_vec()).chain([NODE_LOCAL_DNS]);
            detour.usual.extend(cached.map(|address| (address, DNS_PORT)));
            // A proxier that is not ready yet is allowed ahead of its first lookup.
            let proxiers = self.proxiers.all().into_iter().flat_map(|proxier| proxier.addresses.clone());
            detour.instead = proxiers.map(|address| (address, DNS_RESPONDER_PORT.into())).collect();
        }
        Some(detours)
    }

    /// `None` until the Services have been listed.
    pub fn problems(&self) -> Option<NetworkProblems> {
        let [_, dns] = self.originals;
        let is_synced = dns.slices.is_synced() && self.originals.iter().all(|service| service.intranet.is_synced());
        let is_empty = dns.intranet_address().is_none() && dns.slices.all().iter().all(|slice| slice.is_empty());
        let twins = self.originals.iter().filter_map(|service| service.intranet.only());
        let (terms, slices) = (self.terms.get(), dns.slices.all());
        is_synced.then(|| NetworkProblems {
            is_dns_denied: slices.iter().any(|slice| slice.outside_denied(&terms) != **slice),
            empty_dns: is_empty.then(|| format!("{}/{}", dns.mirrored.namespace, dns.mirrored.service)),
            without_address: twins.filter(|twin| twin.address.is_none()).map(|twin| twin.name.clone()).collect(),
            terms,
        })
    }

    /// Where a new pod finds the two Services. The error is the name of a Service that the worker lacks.
    pub fn routes(&self) -> Result<Routes, &'static str> {
        let address = |service: &OriginalService, intranet: Option<(String, u64)>| match intranet {
            Some((address, _)) => Ok(address),
            None => self.cluster_ip(service.mirrored.mirror).ok_or(service.mirrored.mirror),
        };
        let [api, dns] = self.originals;
        let api_intranet = api.intranet_address();
        Ok(Routes {
            api_port: api_intranet.as_ref().map_or(MIRROR_API_PORT, |intranet| intranet.1),
            api_address_is_certified: api_intranet.is_some(),
            api_address: address(api, api_intranet)?,
            // The twin would hand out ClusterIPs that are not the mirrors'.
            dns_address: address(dns, dns.intranet_address().filter(|_| !self.mirrors_services()))?,
        })
    }
}
