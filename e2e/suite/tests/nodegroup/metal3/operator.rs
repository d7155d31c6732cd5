//! Stands in for the Bare Metal Operator, which has no package to install. It follows the operator's states from
//! `available` on, its retries and its handling of Secrets, but it has no Ironic and writes no image.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use base64::prelude::*;
use parking_lot::Mutex;

use crate::prelude::*;

pub const HOSTS: &str = "baremetalhosts";
/// On a host: `deploy` or `clean` makes that step fail.
pub const FAIL: &str = "example.com/fail";
/// On a host: the number of the lab host that runs its user data.
pub const LAB_HOST: &str = "example.com/lab-host";
const CRD: &str = "baremetalhosts.metal3.io";
const MAX_DEPLOYS: u64 = 5;
/// How long each step of the state machine takes.
const STEP: Duration = Duration::from_millis(500);

/// What a host was deployed with.
#[derive(Clone, Debug)]
pub struct Boot {
    pub host: String,
    pub meta_data: Value,
    pub network_data: Value,
}

/// Looks after the hosts of one pool, until it is dropped.
pub struct Operator {
    pub pool: &'static str,
    boots: Arc<Mutex<Vec<Boot>>>,
    is_stopped: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

pub fn uninstall() {
    COMPUTING.remove("customresourcedefinitions", CRD);
}

impl Operator {
    pub fn start(pool: &'static str) -> Self {
        // Another test may have been first.
        let created = COMPUTING.try_create(&yaml(include_str!("crd.yaml")));
        assert!(matches!(created, Ok(_) | Err((409, _))), "{created:?}");
        COMPUTING.until("customresourcedefinitions", CRD, |crd| crd.is("Established"));
        let mut operator = Self { pool, boots: Arc::default(), is_stopped: Arc::default(), thread: None };
        let (boots, is_stopped) = (operator.boots.clone(), operator.is_stopped.clone());
        operator.thread = Some(thread::spawn(move || {
            while !is_stopped.load(Relaxed) {
                hosts_of(pool).iter().for_each(|host| reconcile(host, &boots));
                thread::sleep(STEP);
            }
        }));
        operator
    }

    /// Creates a host, and returns it once it is available.
    pub fn enroll(&self, name: &str, changes: Value) -> Value {
        let metadata = json!({ "namespace": TEAM, "name": name, "labels": { "pool": self.pool } });
        let host = json!({ "kind": "BareMetalHost", "metadata": metadata, "spec": { "online": false } });
        COMPUTING.until(HOSTS, &COMPUTING.create(&merged(host, changes)).key(), |host| state(host) == "available")
    }

    pub fn hosts(&self) -> Vec<Value> {
        hosts_of(self.pool)
    }

    pub fn boots(&self) -> Vec<Boot> {
        self.boots.lock().clone()
    }
}

impl Drop for Operator {
    fn drop(&mut self) {
        self.is_stopped.store(true, Relaxed);
        let has_failed = self.thread.take().unwrap().join().is_err();
        assert!(!has_failed || thread::panicking(), "the stand-in operator has panicked");
    }
}

pub fn state(host: &Value) -> &str {
    host["status"]["provisioning"]["state"].text()
}

fn hosts_of(pool: &str) -> Vec<Value> {
    COMPUTING.list(HOSTS, TEAM, &format!("pool={pool}"))
}

/// Takes one step. As in the operator, its result is dropped if the host has changed meanwhile.
fn reconcile(host: &Value, boots: &Mutex<Vec<Boot>>) {
    let Some(status) = next_status(host, boots) else { return };
    let patch = json!({ "metadata": { "resourceVersion": host["metadata"]["resourceVersion"] }, "status": status });
    let written = COMPUTING.try_patch(HOSTS, &format!("{}/status", host.key()), &patch);
    assert!(matches!(written, Ok(_) | Err((409, _))), "{written:?}");
}

fn next_status(host: &Value, boots: &Mutex<Vec<Boot>>) -> Option<Value> {
    let (spec, status, fails) = (&host["spec"], &host["status"], &host["metadata"]["annotations"][FAIL]);
    let count = |field: &str| status[field].as_u64().unwrap_or_default();
    let to = |state: &str, mut changes: Value| {
        changes["provisioning"]["state"] = state.into();
        Some(changes)
    };
    let error = |message: &str| {
        Some(json!({
            "operationalStatus": "error", "errorType": "provisioning error", "errorMessage": message,
            "errorCount": count("errorCount") + 1,
        }))
    };
    let no_error = json!({ "operationalStatus": "OK", "errorType": null, "errorMessage": "" });
    let has_error = !status["errorType"].is_null();
    let is_wanted = !spec["image"].is_null() || !spec["customDeploy"].is_null();
    let deployed = &status["provisioning"]["image"]["url"];
    let is_cancelled = !is_wanted || !deployed.is_null() && *deployed != spec["image"]["url"];
    match state(host) {
        "" => {
            let first = json!({
                "operationalStatus": "OK", "errorMessage": "", "errorCount": 0, "provisioningFailCount": 0,
                "poweredOn": false, "provisioning": { "ID": "" },
            });
            to("registering", first)
        }
        "registering" => to("inspecting", json!({})),
        "inspecting" => to("preparing", json!({})),
        "preparing" => to("available", json!({})),
        "available" if !is_wanted => {
            (count("provisioningFailCount") > 0).then(|| json!({ "provisioningFailCount": 0 }))
        }
        "available" if spec["online"] == false => None,
        "available" if count("provisioningFailCount") >= MAX_DEPLOYS => {
            error("retry limit reached").filter(|_| !has_error)
        }
        "available" => to("provisioning", no_error),
        "provisioning" if has_error => {
            to("deprovisioning", json!({ "provisioningFailCount": count("provisioningFailCount") + 1 }))
        }
        "provisioning" | "provisioned" if is_cancelled => to("deprovisioning", json!({})),
        "provisioning" if fails == "deploy" => error("no root disk"),
        "provisioning" => {
            boots.lock().push(boot(host)?);
            let image = json!({ "image": spec["image"] });
            to(
                "provisioned",
                json!({ "provisioning": image, "poweredOn": true, "errorCount": 0, "provisioningFailCount": 0 }),
            )
        }
        "deprovisioning" if fails == "clean" => error("the disk is dead").filter(|_| count("errorCount") < 3),
        "deprovisioning" if has_error => Some(no_error),
        "deprovisioning" => {
            lab_host(host).inspect(|lab_host| _ = lab_host.command("kill").succeeds());
            to("available", json!({ "provisioning": { "image": null }, "poweredOn": spec["online"], "errorCount": 0 }))
        }
        _ => None,
    }
}

fn lab_host(host: &Value) -> Option<Host> {
    host["metadata"]["annotations"][LAB_HOST].text().parse().ok().map(Host)
}

/// Returns `None` while a Secret is missing. The operator then stays in `provisioning`, without an error.
fn boot(host: &Value) -> Option<Boot> {
    let (user_data, meta_data) = (read(host, "userData")?, read(host, "metaData")?);
    let defaults = json!({ "uuid": host.uid(), "name": host.name(), "local-hostname": host.name() });
    let (meta_data, network_data) = (merged(defaults, yaml(&meta_data)), yaml(&read(host, "networkData")?));
    if let Some(lab_host) = lab_host(host) {
        std::fs::write(lab_host.file("lib/user_data"), user_data).unwrap();
        lab_host.command("exec").arg("sh").arg("/var/lib/user_data").succeeds();
    }
    Some(Boot { host: host.name().to_owned(), meta_data, network_data })
}

/// Returns the text that a field of the spec refers to, and labels its Secret as the operator does.
fn read(host: &Value, field: &str) -> Option<String> {
    let reference = &host["spec"][field];
    let Some(name) = reference["name"].as_str() else { return Some("{}".to_owned()) };
    assert!(["", TEAM].contains(&reference["namespace"].text()), "the Secret is not in the host's namespace");
    let label = json!({ "metadata": { "labels": { "environment.metal3.io": "baremetal" } } });
    let secret = COMPUTING.try_patch("secrets", &format!("{TEAM}/{name}"), &label).ok()?;
    Some(String::from_utf8(BASE64_STANDARD.decode(secret["data"][field].as_str()?).unwrap()).unwrap())
}
