//! Reads OpenStack's login settings from a `clouds.yaml`, or from a Secret's own keys.

use std::{collections::BTreeMap, fmt};

use kubeocean_runtime::yaml::{self, MAX_CONFIG_NODES, YamlError};
use serde::{
    Deserialize, Deserializer,
    de::{IgnoredAny, MapAccess, Visitor},
};

use crate::{
    error::{Error, ErrorKind, Result},
    secrets::SecretData,
};

const FILE_KEYS: [&str; 2] = ["clouds.yaml", "clouds.yml"];
/// All other settings are ignored. Among them are those that name a local file, or turn off the check of certificates.
const NAMES: [&str; 19] = [
    "application_credential_id",
    "application_credential_name",
    "application_credential_secret",
    "auth_type",
    "auth_url",
    "default_domain",
    "domain_id",
    "domain_name",
    "password",
    "project_domain_id",
    "project_domain_name",
    "project_id",
    "project_name",
    "system_scope",
    "trust_id",
    "user_domain_id",
    "user_domain_name",
    "user_id",
    "username",
];

/// It has no `Debug`, so that it cannot be logged.
pub struct Settings {
    /// Where they are from, as the subject of a sentence.
    source: String,
    values: Values,
}

#[derive(Default)]
struct Values(BTreeMap<&'static str, String>);

impl Settings {
    pub fn of_secret(secret: &SecretData, cloud: Option<&str>) -> Result<Self> {
        if let Some(key) = secret.keys().find(|key| FILE_KEYS.contains(key)) {
            return Self::of_file(&format!("the {key} of the Secret {}", secret.name()), &secret.text(key)?, cloud);
        }
        if cloud.is_some() {
            // Fails, and lists the keys that the Secret has.
            secret.bytes(FILE_KEYS[0])?;
        }
        let mut values = Values::default();
        for (name, key) in secret.keys().filter_map(|key| Some((known_name(key)?, key))) {
            if !secret.bytes(key)?.trim_ascii().is_empty() {
                values.set(name, &secret.text(key)?);
            }
        }
        Ok(Self { source: format!("the Secret {}, which has no clouds.yaml,", secret.name()), values })
    }

    pub fn of_file(source: &str, text: &str, cloud: Option<&str>) -> Result<Self> {
        #[derive(Deserialize)]
        struct File {
            clouds: Option<BTreeMap<String, Option<Values>>>,
        }
        let invalid = |what: String| Error::new(ErrorKind::SecretInvalid, format!("{source} {what}"));
        let file: File =
            serde_saphyr::from_str_with_options(text, yaml::options(text, MAX_CONFIG_NODES)).map_err(|error| {
                invalid(match YamlError::from(&error) {
                    YamlError::Syntax { line } => format!(
                        "is not a valid clouds.yaml at line {line}: indent with spaces, and quote special characters"
                    ),
                    other => other.to_string(),
                })
            })?;
        let mut clouds = file.clouds.unwrap_or_default();
        let names: Vec<_> = clouds.keys().cloned().collect();
        let name = match (cloud.map(str::trim), names.as_slice()) {
            (_, []) => return Err(invalid("has nothing under `clouds`".to_owned())),
            (Some(name), _) => name,
            (None, [only]) => only,
            (None, _) => return Err(invalid(format!("has the clouds {names:?}: set provider.ironic.keystone.cloud"))),
        };
        let values = clouds.remove(name).ok_or_else(|| invalid(format!("has no cloud {name:?}, only {names:?}")))?;
        Ok(Self { source: format!("the cloud {name:?} in {source}"), values: values.unwrap_or_default() })
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.values.0.get(name).map(String::as_str)
    }

    pub fn require(&self, name: &str) -> Result<&str> {
        let hint = if is_secret(name) { " (in YAML, quote one that starts with #, ! or &)" } else { "" };
        self.get(name).ok_or_else(|| self.invalid(&format!("has no {name}{hint}")))
    }

    pub fn invalid(&self, what: &str) -> Error {
        Error::new(ErrorKind::SecretInvalid, format!("{} {what}", self.source))
    }
}

/// Takes a name as `clouds.yaml`, an `openrc` file or the command line spells it.
fn known_name(written: &str) -> Option<&'static str> {
    let name = written.to_ascii_lowercase().replace('-', "_").replace("tenant_", "project_");
    NAMES.into_iter().find(|known| *known == name.strip_prefix("os_").unwrap_or(&name))
}

fn is_secret(name: &str) -> bool {
    ["password", "application_credential_secret"].contains(&name)
}

impl Values {
    fn set(&mut self, name: &'static str, value: &str) {
        // A password may have spaces at its ends, but the newline that `echo` adds is no part of it.
        let value = if is_secret(name) { value.trim_end_matches(['\r', '\n']) } else { value.trim() };
        if !value.is_empty() {
            self.0.insert(name, value.to_owned());
        }
    }
}

/// Each value is read as text, so that an unquoted `007`, `1e5` or `no` stays as it was written.
impl<'de> Deserialize<'de> for Values {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Values {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a cloud's settings")
    }

    /// As in OpenStack's own clients, a setting may stand under `auth` or beside it.
    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        let mut auth = Self::default();
        while let Some(key) = map.next_key::<String>()? {
            match known_name(&key) {
                Some(name) => self.set(name, &map.next_value::<Option<String>>()?.unwrap_or_default()),
                None if key == "auth" => auth = map.next_value::<Option<Self>>()?.unwrap_or_default(),
                None => _ = map.next_value::<IgnoredAny>()?,
            }
        }
        self.0.extend(auth.0);
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str = "clouds:\n  lab:\n    auth:\n      username: ann\n      password: secret\n";

    fn read(data: &[(&str, &[u8])], cloud: Option<&str>) -> Result<Vec<(&'static str, String)>> {
        Settings::of_secret(&SecretData::of("login", data), cloud).map(|found| found.values.0.into_iter().collect())
    }

    fn login(password: &str) -> Result<Vec<(&'static str, String)>> {
        Ok(vec![("password", password.to_owned()), ("username", "ann".to_owned())])
    }

    #[test]
    fn a_file_reads_alike_however_it_was_saved() {
        let utf16: Vec<_> = format!("\u{feff}{FILE}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let texts = [
            FILE.to_owned(),
            FILE.trim_end().to_owned(),
            format!("\u{feff}{}", FILE.replace('\n', "\r\n")),
            FILE.replace('\n', "\r"),
            FILE.replace('\n', "  \n\n"),
            format!("# From Horizon\n---\n{FILE}...\n"),
            FILE.replace("secret", "\"secret\" # mine"),
            FILE.replace("secret", "|\n        secret"),
            FILE.replace("  username", "username")
                .replace("    auth:\n", "")
                .replace("  password", "auth:\n      password"),
            format!("cache: {{max_age: 1}}\n{FILE}    regions: [a, {{name: b}}]\n    verify: false\n    cacert: /ca\n"),
            "base: &base {username: ann}\nclouds: {lab: {auth: {<<: *base, password: secret}}}".to_owned(),
            r#"{"clouds": {"lab": {"auth": {"username": "ann", "password": "secret", "user_id": null}}}}"#.to_owned(),
        ];
        for file in texts.iter().map(String::as_bytes).chain([utf16.as_slice()]) {
            assert_eq!(read(&[("clouds.yaml", file)], None), login("secret"), "{}", file.escape_ascii());
        }
        let several = format!("{FILE}  2027:\n  other: {{auth: {{auth_methods: [a, b]}}}}");
        assert_eq!(read(&[("clouds.yml", several.as_bytes())], Some("lab")), login("secret"));
    }

    #[test]
    fn an_unquoted_value_stays_as_it_was_written() {
        for password in ["007", "1e5", "0x1F", "1.50", "1_000", "no", "True", "12:30", "2027-01-04", ".inf", "pa#ß"] {
            assert_eq!(read(&[("clouds.yaml", FILE.replace("secret", password).as_bytes())], None), login(password));
        }
    }

    #[test]
    fn keys_may_be_named_as_in_clouds_yaml_or_in_the_environment() {
        for (user, password) in [("username", "password"), ("OS_USERNAME", "OS_PASSWORD"), ("os-username", "Password")]
        {
            let data = [(user, &b" ann\n"[..]), (password, b" a b \r\n"), ("project_id", b"\n"), ("other", b"\xff")];
            assert_eq!(read(&data, None), login(" a b "));
        }
    }

    #[test]
    fn a_bad_file_is_explained_and_not_quoted() {
        let two = format!("{FILE}  other:\n");
        for (key, file, cloud, cause) in [
            (
                "clouds.yaml",
                two.clone(),
                None,
                r#"has the clouds ["lab", "other"]: set provider.ironic.keystone.cloud"#,
            ),
            ("clouds.yaml", two, Some("Lab"), r#"has no cloud "Lab", only ["lab", "other"]"#),
            ("clouds.yaml", FILE.replace("clouds", "cloud"), None, "has nothing under `clouds`"),
            ("clouds.yaml", FILE.replace("secret", "*hunter2"), None, "at line 5"),
            ("clouds.yaml", FILE.replace("secret", "[hunter2]"), None, "at line 5"),
            ("clouds.yaml", FILE.replace("secret", "hunter2: a"), None, "at line 5"),
            ("clouds.yaml", format!("{FILE}      password: hunter2"), None, "at line 6"),
            ("clouds.yaml", "export OS_PASSWORD=hunter2".to_owned(), None, "at line 1"),
            ("clouds.yaml", FILE.replace("      ", "\t"), None, "at line 4: indent with spaces"),
            ("clouds.yaml", "\n".to_owned(), None, "is empty"),
            ("my-clouds.yaml", FILE.to_owned(), Some("lab"), r#"has no key "clouds.yaml", only ["my-clouds.yaml"]"#),
        ] {
            let message = read(&[(key, file.as_bytes())], cloud).expect_err(&file).message;
            assert!(message.contains(cause) && !message.contains("hunter2"), "{message}");
        }
    }
}
