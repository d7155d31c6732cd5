//! A pod on a vnode that tries the way back to the computing cluster.

use std::time::Duration;

use anyhow::Context;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kubeocean_api::keys::taint;
use kubeocean_runtime::DeleteParams;
use kubeocean_translate::json;
use serde_json::{Value, json};

use super::{Finding, Level, explain};
use crate::{
    cluster::{Cluster, as_json, wait_for},
    status::state_of,
};

const PATIENCE: Duration = Duration::from_secs(120);
/// It answers by its exit code, which arrives even where logs don't: 64, plus 1 without the API and 2 without DNS.
const SCRIPT: &str = r#"result=64
nc -w 5 "$KUBERNETES_SERVICE_HOST" "$KUBERNETES_SERVICE_PORT" </dev/null || result=$((result + 1))
nslookup -type=a "kubernetes.default.$(awk '/^search/ { print $3 }' /etc/resolv.conf)." || result=$((result + 2))
exit $result"#;

pub async fn run(computing: &Cluster, vnodes: &[&Value], namespace: &str, image: &str) -> anyhow::Result<Finding> {
    let vnode = vnodes.iter().find(|vnode| state_of(vnode) == "Open").context("no vnode is open")?;
    let (vnode_name, pods) = (json::text(&vnode["metadata"]["name"]), computing.objects::<Pod>(namespace));
    let pod = pods.create(&manifest(vnode_name, image)).await?;
    let look = async || {
        let now = as_json(&pods.get(&pod.name_any()).await?.context("the probe pod was deleted")?);
        let code = now["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"].as_i64();
        let why = explain::pod(&now, &[(*vnode).clone()]).1;
        anyhow::ensure!(code.is_some() || now["status"]["phase"] != "Failed", why);
        Ok(code.ok_or(why))
    };
    let code = wait_for("the probe pod", PATIENCE, look).await;
    pods.delete(&pod.name_any(), &pod.uid().unwrap_or_default(), DeleteParams::default()).await?;
    let unreachable = match code {
        Ok(64) => return Ok((Level::Ok, format!("a pod on {vnode_name} reaches this cluster's API server and DNS"))),
        Ok(65) => "API server",
        Ok(66) => "DNS",
        Ok(67) => "API server or DNS",
        Ok(other) => anyhow::bail!("the probe ended with {other}: try another --probe-image"),
        Err(error) => return Ok((Level::Error, format!("{error:#}"))),
    };
    let advice = "check the routes between the clusters, and the worker chart's networkPolicy.deniedCIDRs";
    Ok((Level::Error, format!("a pod on {vnode_name} cannot reach this cluster's {unreachable}: {advice}")))
}

/// It passes the strictest Pod Security level, and `enforceLimits`.
fn manifest(vnode: &str, image: &str) -> Value {
    let resources = json!({ "cpu": "100m", "memory": "16Mi" });
    json!({
        "metadata": { "generateName": "kubeocean-doctor-" },
        "spec": {
            "nodeName": vnode, "restartPolicy": "Never", "automountServiceAccountToken": false,
            "activeDeadlineSeconds": PATIENCE.as_secs(), "terminationGracePeriodSeconds": 1,
            "tolerations": [{ "key": taint::VNODE, "operator": "Exists" }],
            "securityContext": { "runAsNonRoot": true, "runAsUser": 65532, "seccompProfile": { "type": "RuntimeDefault" } },
            "containers": [{
                "name": "probe", "image": image, "command": ["sh", "-c", SCRIPT.replace('$', "$$")],
                "resources": { "requests": resources, "limits": resources },
                "securityContext": { "allowPrivilegeEscalation": false, "capabilities": { "drop": ["ALL"] } },
            }],
        },
    })
}
