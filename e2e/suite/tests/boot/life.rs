//! A booted machine's life in its group, whichever program applied its user data.

use std::sync::Once;

use base64::prelude::*;
use kubeocean_e2e::install::{self, FIRST};

use crate::{guest::Guest, prelude::*};

/// The name of the one node that each Ironic has.
pub const NODE: &str = "rack1-a";
const BOOTED: &str = "systemd[1]: Startup finished";
/// Ignores SIGTERM until the file /tmp/go exists.
const SLOW_TO_STOP: &str =
    "trap 'echo stopping; until [ -e /tmp/go ]; do sleep 2; done; exit 0' TERM; echo started; sleep 86400 & wait";

pub struct Life {
    pub group: Group,
    pub guest: Guest,
    pub ironic: Ironic,
    pub machine: Value,
    token: String,
}

impl Life {
    /// Makes a group of one machine, and waits until Ironic has deployed it.
    pub fn begin(group: Group, guest: Guest, ironic: Ironic, template: Value) -> Self {
        static LEASING: Once = Once::new();
        LEASING.call_once(|| {
            install::computing_chart("--set manager.replicas=1,syncer.replicas=1,proxier.replicas=1");
            FIRST.lend();
        });
        group.join(by_kubeadm());
        let template = merged(json!({ "labels": { "kubeocean.io/role": "worker" } }), template);
        let spec = json!({ "template": template, "addressCIDRs": [lab::address("0.0/24")] });
        ironic.create(&group, json!({}), spec);
        let machine = group.machine(|machine| {
            guest.assert_not_dead();
            assert_eq!(group.get()["status"]["lastFailure"], Value::Null);
            machine["status"]["waitingFor"] == "TokenUse"
        });
        let token = BASE64_STANDARD.decode(group.tokens()[0]["data"]["token-secret"].text()).unwrap();
        Self { group, guest, ironic, machine, token: String::from_utf8(token).unwrap() }
    }

    pub fn until_joined(&self) {
        self.guest.until_logged("This node has joined the cluster", 1);
        self.guest.until_logged(BOOTED, 1);
        self.group.until("Ready", "");
        COMPUTING.until(MACHINES, &self.machine.key(), |machine| machine.is("ServingCertificate"));
        let status = &WORKER.get("nodes", self.machine.name())["status"];
        assert_eq!(status["addresses"].entry("type", "InternalIP")["address"], self.guest.address());
        assert_contains(status["nodeInfo"]["kernelVersion"].text(), "-cloud-amd64");
        assert_eq!(self.group.tokens(), [Value::Null; 0]);
        assert!(!self.guest.console().contains(&self.token), "the journal has the token");
    }

    /// Starts a pod of the owner's that has the guest's files under /host.
    pub fn inspector(&self) -> Namespace {
        let owner = Namespace::within(&WORKER);
        let mounts = json!([{ "name": "host", "mountPath": "/host", "readOnly": true }]);
        let volumes = json!([{ "name": "host", "hostPath": { "path": "/" } }]);
        let spec = json!({ "volumes": volumes, "containers": [{ "volumeMounts": mounts }] });
        owner.run("inspector", self.machine.name(), spec);
        owner
    }

    /// Checks that none of our files has kept the token.
    pub fn assert_join_left_nothing(&self, owner: &Namespace) {
        let found =
            owner.exec("inspector", "find /host/var/lib/kubeocean /host/etc/kubeocean -type f 2>/dev/null; true");
        assert_eq!(found, "/host/var/lib/kubeocean/join/patches/kubeletconfiguration+merge.json\n");
    }

    /// Cuts the power, and checks that the same Node comes back without a second join.
    pub fn power_cycle(&self, owner: &Namespace) {
        let before = WORKER.get("nodes", self.machine.name());
        owner.exec("inspector", "sync");
        self.guest.command("kill").succeeds();
        self.guest.command("start").succeeds();
        self.guest.until_logged(BOOTED, 2);
        let boot = |node: &Value| node["status"]["nodeInfo"]["bootID"].clone();
        let after = WORKER.until("nodes", before.name(), |node| boot(node) != boot(&before) && node.is("Ready"));
        assert_eq!(after.uid(), before.uid());
        assert_eq!(self.guest.console().matches("[preflight] Running pre-flight checks").count(), 1);
    }

    /// Runs a leased pod, and then shrinks the group while that pod takes its time to stop.
    pub fn lend_and_leave(&self) {
        let (team, vnode) = (Namespace::new(), FIRST.vnode(self.machine.name()));
        let resources = json!({ "limits": { "cpu": "500m", "memory": "64Mi" } });
        let container = json!({ "command": ["sh", "-c", SLOW_TO_STOP], "resources": resources });
        let pod =
            team.run("leased", &vnode, json!({ "terminationGracePeriodSeconds": 900, "containers": [container] }));
        assert_eq!(FIRST.physical(&pod)["spec"]["nodeName"], self.machine.name());
        // The API server verifies kubelets, so a log proves the serving certificate.
        eventually_eq!(team.log("leased", ""), "started\n");
        // Only cgroup v2 has the hierarchy 0 alone, and these two files.
        let cgroup = team.exec("leased", "cat /proc/self/cgroup /sys/fs/cgroup/cpu.max /sys/fs/cgroup/memory.max");
        assert_eq!(cgroup, format!("0::/\n50000 100000\n{}\n", 64 << 20));

        self.group.change(json!({ "count": 0 }));
        eventually_eq!(team.log("leased", ""), "started\nstopping\n");
        COMPUTING.until(MACHINES, &self.machine.key(), |now| says(now, "Draining", "waiting for pods to stop"));
        assert_eq!(self.ironic.node(NODE)["provision_state"], "active");
        // The pod may end before the command has returned.
        let _ = team.kubectl("exec leased -- touch /tmp/go").attempt();
        COMPUTING.until(MACHINES, &self.machine.key(), Value::is_null);
        self.ironic.assert_all_free();
        COMPUTING.until("nodes", &vnode, Value::is_null);
        self.group.remove(&[]);
    }
}

/// Starts an Ironic whose hardware is fake, so that the test has to boot the guest itself.
pub fn fake_ironic(number: u8) -> Ironic {
    let ironic = Ironic::start(number, "open");
    ironic.enroll(NODE, json!({}));
    ironic
}

/// Returns the config drive that such an Ironic was given. Its API hides it.
pub fn received_drive(number: u8) -> Value {
    let query =
        Program::new("sqlite3 -cmd").arg(".timeout 30000").arg(lab::folder().join(format!("host{number}/ironic.db")));
    let info: Value = serde_json::from_str(&query.arg("select instance_info from nodes").succeeds()).unwrap();
    info["configdrive"].clone()
}
