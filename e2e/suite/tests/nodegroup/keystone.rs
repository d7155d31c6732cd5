//! The Ironic provider behind a real Keystone.

use std::fs;

use crate::prelude::*;

const HOUR_TOKENS: u16 = 5000;
const SHORT_TOKENS: u16 = 5001;
const PASSWORD: &str = "0071 correct horse";

struct Keystone {
    host: Host,
    admin_token: String,
}

impl Keystone {
    fn on(host: Host) -> Self {
        let mut keystone = Self { host, admin_token: String::new() };
        keystone.admin_token = keystone.log_in("lab", "lab:password", json!({ "system": { "all": true } }));
        keystone
    }

    fn url(&self, port: u16) -> String {
        format!("https://{}:{port}", self.host.address())
    }

    fn curl(&self, token: &str, method: &str, path: &str, body: Value) -> Program {
        let url = self.url(HOUR_TOKENS);
        let curl = Program::new(&format!("curl --noproxy * -sS --fail-with-body -X {method} {url}/v3/{path} --cacert"));
        let curl = curl.arg(self.host.service_file("ca.crt")).arg(format!("-HX-Auth-Token: {token}"));
        if body.is_null() { curl } else { curl.arg("-HContent-Type: application/json").arg(format!("-d{body}")) }
    }

    #[track_caller]
    fn call(&self, method: &str, path: &str, body: Value) -> Value {
        serde_json::from_str(&self.curl(&self.admin_token, method, path, body).succeeds()).unwrap_or_default()
    }

    fn log_in(&self, name: &str, password: &str, scope: Value) -> String {
        let user = json!({ "name": name, "domain": { "id": "default" }, "password": password });
        let auth = json!({ "identity": { "methods": ["password"], "password": { "user": user } }, "scope": scope });
        let answer = self.curl("", "POST", "auth/tokens", json!({ "auth": auth })).arg("-i").succeeds();
        answer.lines().find_map(|line| line.strip_prefix("X-Subject-Token: ")).unwrap().to_owned()
    }

    /// Makes a project in which the user has that role, and returns its ID.
    fn project(&self, name: &str, user: &str, role: &str) -> String {
        let created = self.call("POST", "projects", json!({ "project": { "name": name, "domain_id": "default" } }));
        let roles = self.call("GET", &format!("roles?name={role}"), Value::Null);
        let (project, role) = (created["project"]["id"].text(), roles["roles"][0]["id"].text());
        self.call("PUT", &format!("projects/{project}/users/{user}/roles/{role}"), Value::Null);
        project.to_owned()
    }

    fn count(&self, port: u16, call: &str) -> usize {
        let calls = fs::read_to_string(self.host.service_file(&format!("keystone-{port}/calls"))).unwrap();
        calls.lines().filter(|line| line.starts_with(call)).count()
    }

    /// How many tokens the controller has got.
    fn logins(&self, port: u16) -> usize {
        self.count(port, "POST /v3/auth/tokens 201 kubeocean")
    }

    /// How often Ironic has asked about a token that was not valid.
    fn refusals(&self) -> usize {
        self.count(HOUR_TOKENS, "GET /v3/auth/tokens 404")
    }

    /// Returns a group whose Secret has the CA, and these keys.
    fn group(&self, name: &'static str, keys: Value) -> Group {
        let group = Group::new(name);
        group.join(by_kubeadm());
        group.store("ca.crt", &fs::read_to_string(self.host.service_file("ca.crt")).unwrap());
        COMPUTING.patch("secrets", &group.key(), json!({ "stringData": keys }));
        group
    }
}

/// Creates the group from the Keystone example, with one machine.
fn create(group: &Group, ironic: &Ironic, changes: Value) {
    let own = json!({ "name": group.name });
    let provider = json!({ "endpoint": ironic.url, "keystone": { "secretRef": own }, "caSecretRef": own });
    let spec = json!({ "count": 1, "clusterRef": own, "provider": { "ironic": provider } });
    let specs = [spec, json!({ "provider": { "ironic": changes } })].map(|spec| json!({ "spec": spec }));
    COMPUTING.put(&group.object("NodeGroup", specs.into_iter().fold(yaml(&example("group-keystone.yaml")), merged)));
}

/// Waits until so many machines have been deployed, and returns the names of their Ironic nodes.
#[track_caller]
fn deployed(group: &Group, count: usize) -> Vec<String> {
    let hosts = || {
        let machines = group.machines().into_iter().filter(|machine| machine["status"]["waitingFor"] == "TokenUse");
        let mut hosts: Vec<_> = machines.map(|machine| machine["status"]["host"]["name"].text().to_owned()).collect();
        hosts.sort();
        hosts
    };
    wait::until("deployed machines", hosts, |hosts| hosts.len() == count)
}

fn empty(group: &Group, ironic: &Ironic) {
    group.change(json!({ "count": 0 }));
    group.until("Ready", "");
    ironic.assert_all_free();
}

/// One test, since Keystone and Ironic are slow to start, and the steps count Keystone's calls.
#[test]
#[ignore = "long"]
fn each_kind_of_credential_deploys_and_tokens_are_kept_renewed_and_replaced() {
    let mut ironic = Ironic::start(94, "keystone");
    let keystone = Keystone::on(Host(94));
    ironic.token = keystone.admin_token.clone();
    let ann = json!({ "user": { "name": "ann", "domain_id": "default", "password": PASSWORD } });
    let user = keystone.call("POST", "users", ann)["user"]["id"].text().to_owned();
    let (owner, lessee) = (keystone.project("owner", &user, "member"), keystone.project("lessee", &user, "manager"));
    ironic.enroll("owned", json!({ "owner": owner }));
    ironic.enroll("leased", json!({ "lessee": lessee }));

    wrong_credentials_are_named(&keystone, &ironic);
    one_token_serves_until_it_is_revoked(&keystone, &ironic, &user);
    let secret = an_application_credential_is_renewed_until_it_is_deleted(&keystone, &ironic, &user, &owner);

    // Every Keystone token starts with these letters.
    let public = installation::public_record();
    for hidden in [PASSWORD, "lab:password", "wrong-password", &secret, "gAAAAA"] {
        assert!(!public.contains(hidden), "{hidden} is public");
    }
}

fn wrong_credentials_are_named(keystone: &Keystone, ironic: &Ironic) {
    let group = keystone.group("locked-out", json!({ "username": "ann", "project_name": "owner" }));
    create(&group, ironic, json!({ "keystone": null }));
    group.until("IronicUnauthorized", "provider.ironic.keystone");
    create(&group, ironic, json!({}));
    group.until("SecretInvalid", "has no auth_url");
    group.store("auth_url", &keystone.url(5002));
    group.store("password", "wrong-password");
    group.until("KeystoneUnreachable", "refused");
    group.store("auth_url", &format!("{}/absent", keystone.url(HOUR_TOKENS)));
    group.until("KeystoneRefused", "auth_url");
    group.store("auth_url", &keystone.url(HOUR_TOKENS));
    group.until("KeystoneUnauthorized", "401");
    assert_eq!((group.machines(), keystone.logins(HOUR_TOKENS)), (vec![], 0));
    group.remove(&[]);
}

fn one_token_serves_until_it_is_revoked(keystone: &Keystone, ironic: &Ironic, user: &str) {
    let keys = json!({
        "OS_AUTH_URL": format!("{}/v3/\n", keystone.url(HOUR_TOKENS)), "OS_USERNAME": "ann\n",
        "OS_PASSWORD": format!("{PASSWORD}\n"), "OS_PROJECT_NAME": "owner", "OS_USER_DOMAIN_NAME": "Default",
    });
    let group = keystone.group("by-password", keys);
    create(&group, ironic, json!({}));
    assert_eq!(deployed(&group, 1), ["owned"]);
    // The other node is free, but another project's.
    group.change(json!({ "count": 2 }));
    group.until("PoolExhausted", "");
    empty(&group, ironic);
    assert_eq!((keystone.logins(HOUR_TOKENS), keystone.refusals()), (1, 0));

    // Setting a password revokes the user's tokens, up to the end of that second.
    keystone.call("PATCH", &format!("users/{user}"), json!({ "user": { "password": PASSWORD } }));
    let revoked = jiff::Timestamp::now().as_second();
    eventually!(jiff::Timestamp::now().as_second() > revoked);
    group.change(json!({ "count": 1 }));
    deployed(&group, 1);
    assert_eq!((keystone.logins(HOUR_TOKENS), keystone.refusals()), (2, 1));
    let public = installation::public_record();
    let statuses: Vec<_> =
        public.lines().filter(|line| line.contains("by-password") && line.contains("/status")).collect();
    assert!(!statuses.is_empty() && statuses.iter().all(|line| !line.contains("Unauthorized")), "{statuses:#?}");
    empty(&group, ironic);

    group.store("OS_PROJECT_NAME", "lessee");
    group.change(json!({ "count": 1 }));
    assert_eq!(deployed(&group, 1), ["leased"]);
    group.remove(&[]);
    ironic.assert_all_free();
}

/// Returns the credential's secret.
fn an_application_credential_is_renewed_until_it_is_deleted(
    keystone: &Keystone,
    ironic: &Ironic,
    user: &str,
    project: &str,
) -> String {
    let token = keystone.log_in("ann", PASSWORD, json!({ "project": { "id": project } }));
    let path = format!("users/{user}/application_credentials");
    let created = keystone.curl(&token, "POST", &path, json!({ "application_credential": { "name": "a" } })).succeeds();
    let created = &yaml(&created)["application_credential"];
    let (id, secret) = (created["id"].text(), created["secret"].text());
    let clouds = example("clouds.yaml").replace("\"ID\"", id).replace("SECRET", secret);
    let clouds = clouds.replace("https://keystone.example:5000", &keystone.url(SHORT_TOKENS));
    let admin = json!({
        "auth_url": keystone.url(HOUR_TOKENS), "username": "lab", "password": "lab:password", "system_scope": "all",
    });
    let clouds = format!("\u{feff}{clouds}  admin:\n    auth: {admin}\n").replace('\n', "\r\n");

    let (group, refusals) = (keystone.group("by-application", json!({ "clouds.yaml": clouds })), keystone.refusals());
    create(&group, ironic, json!({}));
    group.until("SecretInvalid", "set provider.ironic.keystone.cloud");
    let cloud = |name| json!({ "count": 2, "provider": { "ironic": { "keystone": { "cloud": name } } } });
    group.change(cloud("openstack"));
    assert_eq!(deployed(&group, 1), ["owned"]);
    // The second machine keeps asking for a node, so the token is in use when it runs out.
    eventually!(keystone.logins(SHORT_TOKENS) >= 2);
    group.until("PoolExhausted", "");
    assert_eq!(keystone.refusals(), refusals);

    keystone.call("DELETE", &format!("{path}/{id}"), Value::Null);
    group.until("KeystoneUnauthorized", "check the credential");
    // System scope reaches every project's nodes, and releases what the other credential deployed.
    group.change(cloud("admin"));
    assert_eq!(deployed(&group, 2), ["leased", "owned"]);
    group.remove(&[]);
    ironic.assert_all_free();
    secret.to_owned()
}
