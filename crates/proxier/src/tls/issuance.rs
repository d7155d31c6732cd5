//! Requests and renews this replica's serving certificate with a CertificateSigningRequest. The key never leaves
//! memory.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, bail};
use jiff::Timestamp;
use k8s_openapi::{ByteString, api::certificates::v1::CertificateSigningRequest};
use kube::ResourceExt;
use kubeocean_api::{keys::label, names::SERVING_SIGNER};
use kubeocean_runtime::{Cache, Object, Objects, clock};
use kubeocean_translate::json;
use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair};
use serde_json::json;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use super::{Identity, Source, server_config};
use crate::{conditions, state::Proxier};

const CONDITION: &str = "ServingCertificate";
/// A signer that works takes a second or two.
const SIGNER_TIMEOUT: Duration = Duration::from_secs(20);
/// Kubernetes deletes an approved request after an hour, so a request that old is made afresh.
const CSR_LIFETIME: Duration = Duration::from_secs(3600);
const FIRST_RETRY: Duration = Duration::from_secs(5);

pub async fn rotate_certificates(proxier: &Proxier) {
    proxier.binding.synced().await;
    let (mut expires, mut retry) = (None, FIRST_RETRY);
    loop {
        let mut issuing = Box::pin(timeout(CSR_LIFETIME, request_certificate(proxier)));
        let mut reported = None;
        let outcome = loop {
            if let Ok(outcome) = timeout(SIGNER_TIMEOUT, &mut issuing).await {
                break outcome;
            }
            // Meanwhile a Secret may be supplied, or the last certificate expire.
            let serving = Some((proxier.tls.identity().1, expires.is_some_and(|expires| clock::now() < expires)));
            if std::mem::replace(&mut reported, serving) != serving {
                fall_back(proxier, expires, &format!("the signer {SERVING_SIGNER} has issued nothing")).await;
            }
        };
        match outcome {
            Ok(Ok((identity, not_after))) => {
                *proxier.tls.issued.lock() = Some(identity);
                (expires, retry) = (Some(not_after), FIRST_RETRY);
                tracing::info!(%not_after, "serving a new certificate");
                conditions::set(
                    proxier,
                    CONDITION,
                    true,
                    "Issued",
                    "the cluster's signer issues the proxiers' certificates",
                )
                .await;
                // Renew after two thirds of the remaining lifetime, which leaves the last third for retries.
                let left = Duration::try_from(not_after.duration_since(clock::now())).unwrap_or_default();
                sleep((left / 3 * 2).max(FIRST_RETRY)).await;
            }
            Ok(Err(error)) => {
                fall_back(proxier, expires, &format!("{error:#}")).await;
                sleep(retry).await;
                retry = CSR_LIFETIME.min(retry * 2);
            }
            Err(_) => {}
        }
    }
}

/// Switches to the supplied or self-signed certificate and reports that, unless the last issued one is still valid.
async fn fall_back(proxier: &Proxier, expires: Option<Timestamp>, why: &str) {
    tracing::warn!(why, "no new certificate");
    if expires.is_some_and(|expires| clock::now() < expires) {
        return;
    }
    *proxier.tls.issued.lock() = None;
    match proxier.tls.identity().1 {
        Source::Supplied => {
            conditions::set(proxier, CONDITION, true, "Supplied", &format!("{why}, so the supplied Secret is served"))
                .await
        }
        _ => {
            let advice = "so the proxier serves a self-signed certificate, which an API server with --kubelet-certificate-authority refuses. \
                          Supply one with the chart's value proxier.tls.secretName";
            conditions::set(proxier, CONDITION, false, "SelfSigned", &format!("{why}, {advice}")).await;
        }
    }
}

async fn request_certificate(proxier: &Proxier) -> anyhow::Result<(Identity, Timestamp)> {
    let (options, key) = (&proxier.options, KeyPair::generate()?);
    let mut params = CertificateParams::new([options.pod_ip.to_string()])?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::OrganizationName, "system:nodes");
    params.distinguished_name.push(DnType::CommonName, format!("system:node:{}", options.pod_name));
    let request = json!({
        "metadata": { "generateName": "kubeocean-proxier-", "labels": { label::BINDING_UID: proxier.binding_uid } },
        "spec": {
            "signerName": SERVING_SIGNER,
            "request": ByteString(params.serialize_request(&key)?.pem()?.into()),
            "usages": ["digital signature", "server auth"],
            "expirationSeconds": options.certificate_seconds,
        },
    });
    let requests = Objects::of::<CertificateSigningRequest>(&proxier.server.client);
    let name = requests.because("this replica needs a new serving certificate").create(&request).await?.name_any();

    let identity = Identity { chain: wait_for_certificate(requests, &name).await?, key: key.serialize_pem() };
    server_config(&identity, "").context("the issued certificate is unusable")?;
    let (_, first) = x509_parser::pem::parse_x509_pem(identity.chain.as_bytes())?;
    let not_after = Timestamp::from_second(first.parse_x509()?.validity().not_after.timestamp())?;
    Ok((identity, not_after))
}

/// Waits for the certificate chain, or for a refusal.
async fn wait_for_certificate(requests: Objects, name: &str) -> anyhow::Result<String> {
    let read = |request: Object| {
        let status = &request.data["status"];
        let refusal = json::items(&status["conditions"]).find(|condition| condition["type"] != "Approved");
        // `ByteString` would decode null as an empty certificate.
        let chain = Some(&status["certificate"])
            .filter(|certificate| certificate.is_string())
            .and_then(|certificate| serde_json::from_value(certificate.clone()).ok())
            .and_then(|ByteString(pem)| String::from_utf8(pem).ok());
        refusal.map(|refusal| Err(json::text(&refusal["message"]).to_owned())).or(chain.map(Ok))
    };
    let (answers, (sender, mut receiver)) = (Cache::new(requests, read).named(name), watch::channel(None));
    answers.subscribe(move |_, new| _ = sender.send_replace(new.map(Arc::clone)));
    let answer = tokio::select! {
        answer = receiver.wait_for(Option::is_some) => answer?.clone(),
        () = answers.watch() => None,
    };
    match answer.as_deref() {
        Some(Ok(chain)) => Ok(chain.clone()),
        Some(Err(why)) => bail!("the certificate request was refused: {why}"),
        None => bail!("the certificate request is gone"),
    }
}
