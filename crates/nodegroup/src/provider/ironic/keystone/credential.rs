//! Turns login settings into a request for a Keystone token. No I/O.

use http::Uri;
use serde_json::{Value, json};

use super::settings::Settings;
use crate::error::Result;

const MAX_URL_BYTES: usize = 300;

/// It has no `Debug`, so that it cannot be logged.
pub struct Credential {
    /// The root of Keystone's version 3 API. It holds no password, so messages may show it.
    pub url: String,
    /// The body to post for a token.
    pub request: Value,
}

impl Credential {
    pub fn new(settings: &Settings) -> Result<Self> {
        let url = api_url(settings)?;
        let has_application = ["id", "name", "secret"]
            .iter()
            .any(|field| settings.get(&format!("application_credential_{field}")).is_some());
        let auth = match settings.get("auth_type").map(str::to_ascii_lowercase).as_deref() {
            Some("v3applicationcredential") => by_application_credential(settings)?,
            None if has_application => by_application_credential(settings)?,
            None | Some("password" | "v3password") => by_password(settings)?,
            Some(_) => return Err(settings.invalid("has an auth_type other than password and v3applicationcredential")),
        };
        Ok(Self { url, request: json!({ "auth": auth }) })
    }
}

fn api_url(settings: &Settings) -> Result<String> {
    let written = settings.require("auth_url")?;
    let is_plain = written.len() <= MAX_URL_BYTES && !written.contains(['@', '?', '#']);
    let url = written.parse::<Uri>().ok().filter(|url| is_plain && matches!(url.scheme_str(), Some("http" | "https")));
    let url = url.ok_or_else(|| settings.invalid("has an auth_url that is not like https://keystone.example/v3"))?;
    let url = url.to_string();
    let root = url.trim_end_matches('/');
    if root.ends_with("/v2.0") {
        return Err(settings.invalid("has an auth_url of Keystone's version 2, but version 3 is needed"));
    }
    Ok(format!("{}/v3", root.strip_suffix("/v3").unwrap_or(root)))
}

/// It belongs to a project already, and Keystone refuses it with a scope.
fn by_application_credential(settings: &Settings) -> Result<Value> {
    let mut credential = match (settings.get("application_credential_id"), settings.get("application_credential_name"))
    {
        (None, Some(name)) => json!({ "name": name, "user": user(settings)? }),
        _ => json!({ "id": settings.require("application_credential_id")? }),
    };
    credential["secret"] = settings.require("application_credential_secret")?.into();
    Ok(json!({ "identity": { "methods": ["application_credential"], "application_credential": credential } }))
}

fn by_password(settings: &Settings) -> Result<Value> {
    let mut user = user(settings)?;
    user["password"] = settings.require("password")?.into();
    Ok(json!({ "identity": { "methods": ["password"], "password": { "user": user } }, "scope": scope(settings)? }))
}

fn user(settings: &Settings) -> Result<Value> {
    Ok(match settings.get("user_id") {
        Some(id) => json!({ "id": id }),
        None => json!({ "name": settings.require("username")?, "domain": domain(settings, "user_") }),
    })
}

/// Ironic has no use for a token without a scope, or with a domain's.
fn scope(settings: &Settings) -> Result<Value> {
    let named = |name| json!({ "name": name, "domain": domain(settings, "project_") });
    let project = settings.get("project_id").map(|id| json!({ "id": id })).or(settings.get("project_name").map(named));
    match (project, settings.get("system_scope"), settings.get("trust_id")) {
        (Some(project), None, None) => Ok(json!({ "project": project })),
        (None, Some(system), None) if ["all", "true"].contains(&system.to_ascii_lowercase().as_str()) => {
            Ok(json!({ "system": { "all": true } }))
        }
        (None, None, Some(trust)) => Ok(json!({ "OS-TRUST:trust": { "id": trust } })),
        _ => {
            Err(settings.invalid("needs exactly one of a project_name or project_id, `system_scope: all` and trust_id"))
        }
    }
}

/// Returns the domain of the user or the project. Without one of its own, it is in the domain that both share.
fn domain(settings: &Settings, prefix: &str) -> Value {
    let given = |prefix: &str, field: &str| Some(json!({ field: settings.get(&format!("{prefix}domain_{field}"))? }));
    let found = [prefix, ""].into_iter().find_map(|prefix| given(prefix, "id").or_else(|| given(prefix, "name")));
    found.unwrap_or_else(|| json!({ "id": settings.get("default_domain").unwrap_or("default") }))
}

#[cfg(test)]
mod tests {
    use super::*;

    const URL: &str = "auth_url: 'https://k.example'";
    const ANN: &str = "username: ann, password: hunter2";

    fn credential(auth: &str) -> Result<Credential> {
        Credential::new(&Settings::of_file("the file", &format!("clouds: {{lab: {{auth: {{{auth}}}}}}}"), None)?)
    }

    #[test]
    fn the_url_may_be_written_with_or_without_its_version() {
        for (written, expected) in [
            ("https://k.example", "https://k.example/v3"),
            ("HTTPS://k.example:5000/v3/", "https://k.example:5000/v3"),
            (" http://[2001:db8::1]/identity/ ", "http://[2001:db8::1]/identity/v3"),
        ] {
            assert_eq!(credential(&format!("auth_url: '{written}', {ANN}, project_id: p")).unwrap().url, expected);
        }
    }

    #[test]
    fn a_password_goes_with_its_domains_and_its_scope() {
        let ann = |domain: Value| json!({ "name": "ann", "domain": domain, "password": "hunter2" });
        let project = |domain: Value| json!({ "project": { "name": "p", "domain": domain } });
        let (id, name) = (|id: &str| json!({ "id": id }), |name: &str| json!({ "name": name }));
        for (more, user, scope) in [
            ("project_name: p", ann(id("default")), project(id("default"))),
            ("tenant_name: p, default_domain: d", ann(id("d")), project(id("d"))),
            ("project_name: p, domain_id: d, user-domain-name: u", ann(name("u")), project(id("d"))),
            ("project_name: p, project_domain_name: d", ann(id("default")), project(name("d"))),
            ("project_name: p, project_id: 0123", ann(id("default")), json!({ "project": id("0123") })),
            ("trust_id: t", ann(id("default")), json!({ "OS-TRUST:trust": id("t") })),
            (
                "user_id: 1e5, system_scope: all, auth_type: v3password",
                json!({ "id": "1e5", "password": "hunter2" }),
                json!({ "system": { "all": true } }),
            ),
        ] {
            let identity = json!({ "methods": ["password"], "password": { "user": user } });
            let found = credential(&format!("{URL}, {ANN}, {more}")).unwrap().request;
            assert_eq!(found, json!({ "auth": { "identity": identity, "scope": scope } }), "{more}");
        }
    }

    #[test]
    fn an_application_credential_goes_without_a_scope() {
        for (more, expected) in [
            ("application_credential_id: i, project_name: p", json!({ "id": "i", "secret": "s" })),
            (
                "application_credential_name: n, user_id: u",
                json!({ "name": "n", "user": { "id": "u" }, "secret": "s" }),
            ),
        ] {
            let identity = json!({ "methods": ["application_credential"], "application_credential": expected });
            let found = credential(&format!("{URL}, application_credential_secret: s, {more}")).unwrap().request;
            assert_eq!(found, json!({ "auth": { "identity": identity } }));
        }
    }

    #[test]
    fn what_is_missing_or_wrong_is_named_and_not_quoted() {
        for (auth, cause) in [
            (ANN.to_owned(), r#"the cloud "lab" in the file has no auth_url"#),
            ("auth_url: 'k.example:5000'".to_owned(), "auth_url that is not like"),
            ("auth_url: 'https://ann:hunter2@k.example'".to_owned(), "auth_url that is not like"),
            ("auth_url: 'https://k.example/v2.0/'".to_owned(), "version 3 is needed"),
            (format!("{URL}, auth_type: v3oidcpassword"), "auth_type other than"),
            (format!("{URL}, username: ann, project_id: p"), "has no password"),
            (format!("{URL}, username: ann, password: !hunter2 , project_id: p"), "quote one that starts with"),
            (format!("{URL}, password: hunter2"), "has no username"),
            (format!("{URL}, {ANN}, domain_name: d"), "needs exactly one of"),
            (format!("{URL}, {ANN}, project_id: p, system_scope: all"), "needs exactly one of"),
            (format!("{URL}, application_credential_id: i"), "has no application_credential_secret"),
            (format!("{URL}, application_credential_secret: hunter2"), "has no application_credential_id"),
        ] {
            let message = credential(&auth).err().unwrap().message;
            assert!(message.contains(cause) && !message.contains("hunter2"), "{message}");
        }
    }
}
