//! The proxier's own certificate, and the CAs of its callers'. Both can change while it runs.

pub mod issuance;

use std::{
    net::IpAddr,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::Context;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Client;
use kubeocean_runtime::{Cache, Objects};
use parking_lot::Mutex;
use rcgen::{CertificateParams, KeyPair};
use rustls::{
    RootCertStore, ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};
use tokio_rustls::TlsAcceptor;

use crate::Options;

/// A certificate chain and its key, as PEM.
#[derive(Clone, PartialEq)]
pub struct Identity {
    chain: String,
    key: String,
}

/// Which certificate is served, best first.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source {
    Issued,
    Supplied,
    SelfSigned,
}

pub struct Tls {
    issued: Mutex<Option<Identity>>,
    supplied_folder: Option<PathBuf>,
    self_signed: Identity,
    /// When given, this file replaces the cluster's client CA.
    client_ca_file: Option<PathBuf>,
    cluster_client_ca: Cache<String>,
    /// The last acceptor, and the identity and CAs that it was made from.
    current: Mutex<Option<(Identity, String, TlsAcceptor)>>,
}

impl Tls {
    pub fn new(home: &Client, options: &Options) -> anyhow::Result<Self> {
        let published = Objects::of::<ConfigMap>(home).within("kube-system");
        let tls = Self {
            issued: Mutex::default(),
            supplied_folder: options.tls_fallback_dir.clone(),
            self_signed: self_signed(options.pod_ip)?,
            client_ca_file: options.client_ca_file.clone(),
            cluster_client_ca: Cache::new(published, |map| {
                map.data["data"]["client-ca-file"].as_str().map(str::to_owned)
            })
            .named("extension-apiserver-authentication"),
            current: Mutex::default(),
        };
        tls.acceptor().map(|_| tls)
    }

    pub async fn watch(&self) {
        if self.client_ca_file.is_none() {
            self.cluster_client_ca.watch().await;
        }
    }

    pub async fn synced(&self) {
        if self.client_ca_file.is_none() {
            self.cluster_client_ca.synced().await;
        }
    }

    /// Mounted files are read again for each connection, which takes in a rotated Secret without a restart.
    pub fn acceptor(&self) -> anyhow::Result<TlsAcceptor> {
        let (identity, _) = self.identity();
        let authorities = match &self.client_ca_file {
            Some(path) => std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?,
            None => self.cluster_client_ca.only().map(|pem| pem.to_string()).unwrap_or_default(),
        };
        let mut current = self.current.lock();
        match &*current {
            Some((known, known_authorities, acceptor)) if *known == identity && *known_authorities == authorities => {
                Ok(acceptor.clone())
            }
            _ => {
                let acceptor = TlsAcceptor::from(Arc::new(server_config(&identity, &authorities)?));
                Ok(current.insert((identity, authorities, acceptor)).2.clone())
            }
        }
    }

    pub fn identity(&self) -> (Identity, Source) {
        let issued = self.issued.lock().clone().map(|issued| (issued, Source::Issued));
        let supplied = || Some((read_supplied(self.supplied_folder.as_ref()?)?, Source::Supplied));
        issued.or_else(supplied).unwrap_or_else(|| (self.self_signed.clone(), Source::SelfSigned))
    }
}

fn read_supplied(folder: &Path) -> Option<Identity> {
    let [chain, key] = ["tls.crt", "tls.key"].map(|file| std::fs::read_to_string(folder.join(file)).ok());
    let supplied = Identity { chain: chain?, key: key? };
    server_config(&supplied, "")
        .inspect_err(|error| tracing::warn!(%error, "the supplied certificate is unusable"))
        .ok()
        .map(|_| supplied)
}

fn self_signed(address: IpAddr) -> anyhow::Result<Identity> {
    let key = KeyPair::generate()?;
    // Nobody can verify a self-signed certificate, so it keeps the library's widest validity dates.
    Ok(Identity {
        chain: CertificateParams::new([address.to_string()])?.self_signed(&key)?.pem(),
        key: key.serialize_pem(),
    })
}

/// A client certificate is optional, since callers may bring a token instead. One that is sent must verify.
fn server_config(identity: &Identity, authorities: &str) -> anyhow::Result<ServerConfig> {
    let crypto = Arc::new(kubeocean_runtime::client::crypto());
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(authorities.as_bytes()).flatten());
    let verifier = if roots.is_empty() {
        WebPkiClientVerifier::no_client_auth()
    } else {
        WebPkiClientVerifier::builder_with_provider(roots.into(), crypto.clone()).allow_unauthenticated().build()?
    };
    let chain = CertificateDer::pem_slice_iter(identity.chain.as_bytes()).collect::<Result<_, _>>()?;
    let key = PrivateKeyDer::from_pem_slice(identity.key.as_bytes())?;
    Ok(ServerConfig::builder_with_provider(crypto)
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(verifier)
        .with_single_cert(chain, key)?)
}
