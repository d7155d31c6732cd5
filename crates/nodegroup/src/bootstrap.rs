//! Loads a machine's join scripts, user data and network data from Secrets, and validates them before a host is touched.

use kubeocean_api::nodegroup::{cluster::JoinMethod, group::Template};
use serde_json::Value;

use crate::{
    boot::{
        drive::parse_network_data,
        join::{Join, JoinConfig, kubeadm_reset},
        user_data,
    },
    error::{Error, Result},
    secrets::Secrets,
};

const USER_DATA_KEY: &str = "userData";

/// This holds the contents of Secrets. It has no `Debug`, so that it cannot be logged.
pub struct BootstrapData {
    /// `None` when the user data joins the cluster by itself.
    join: Option<Join>,
    /// The user's own user data, without our join.
    pub base_user_data: Option<String>,
    pub network_data: Option<Value>,
}

impl BootstrapData {
    pub async fn load(secrets: &Secrets, method: &JoinMethod, template: &Template) -> Result<Self> {
        let mut user_data_secret = template.user_data_secret_ref.as_ref();
        let join = if let Some(script) = &method.script {
            let scripts = secrets.get(&script.secret_ref).await?;
            Some(Join::Script { bootstrap: scripts.optional_text("bootstrap")?, register: scripts.text("register")? })
        } else if let Some(self_joining) = &method.user_data {
            if user_data_secret.replace(&self_joining.secret_ref).is_some() {
                let cause = "cannot be used, since the WorkerCluster's own user data is passed on unchanged";
                return Err(Error::invalid_spec("template.userDataSecretRef", cause));
            }
            None
        } else {
            Some(Join::Kubeadm(method.kubeadm.clone().unwrap_or_default()))
        };
        let network_data = secrets.text_of(template.network_data_secret_ref.as_ref(), "networkData").await?;
        let data = Self {
            join,
            base_user_data: secrets.text_of(user_data_secret, USER_DATA_KEY).await?,
            network_data: network_data.as_deref().map(parse_network_data).transpose()?,
        };
        // A trial rendering finds user data into which the join cannot be merged.
        data.render_user_data(Some(&JoinConfig::default())).map_err(|error| {
            let secret = user_data_secret.map_or("", |secret| &secret.name);
            Error::new(error.kind, format!("the Secret {secret}: {error}"))
        })?;
        Ok(data)
    }

    pub fn needs_token(&self) -> bool {
        self.join.is_some()
    }

    pub fn render_user_data(&self, config: Option<&JoinConfig>) -> Result<String> {
        match self.join.as_ref().zip(config) {
            Some((join, config)) => user_data::merge(self.base_user_data.as_deref(), &join.script(config)),
            None => {
                let base = self.base_user_data.clone().unwrap_or_default();
                user_data::validate(&base).map(|()| base)
            }
        }
    }
}

/// Returns the script that undoes a join, for hosts that keep their disks.
pub async fn reset_script(secrets: &Secrets, method: &JoinMethod) -> Result<String> {
    let scripts = method.script.as_ref().map(|script| &script.secret_ref);
    match scripts.or(method.user_data.as_ref().map(|self_joining| &self_joining.secret_ref)) {
        Some(secret) => secrets.get(secret).await?.text("reset"),
        None => Ok(kubeadm_reset(&method.kubeadm.clone().unwrap_or_default())),
    }
}
