//! What a machine is made from, read from the users' Secrets and checked before any host is touched.

use kubeocean_api::nodegroup::{cluster::JoinMethod, group::Template};
use serde_json::Value;

use crate::{
    boot::{
        drive::read_network_data,
        join::{Invitation, Join, kubeadm_reset},
        user_data,
    },
    problem::Problem,
    secrets::Secrets,
};

const USER_DATA_KEY: &str = "userData";

/// Has no `Debug`, so that it cannot be logged.
pub struct Recipe {
    /// `None` when the user data joins by itself.
    join: Option<Join>,
    pub base: Option<String>,
    pub network_data: Option<Value>,
}

impl Recipe {
    pub async fn load(secrets: &Secrets, method: &JoinMethod, template: &Template) -> Result<Self, Problem> {
        let mut base = template.user_data_secret_ref.as_ref();
        let join = if let Some(script) = &method.script {
            let scripts = secrets.open(&script.secret_ref).await?;
            Some(Join::Script { bootstrap: scripts.optional_text("bootstrap")?, register: scripts.text("register")? })
        } else if let Some(own) = &method.user_data {
            if base.replace(&own.secret_ref).is_some() {
                let why = "cannot be used, since the WorkerCluster's own user data is passed on unchanged";
                return Err(Problem::invalid_spec("template.userDataSecretRef", why));
            }
            None
        } else {
            Some(Join::Kubeadm(method.kubeadm.clone().unwrap_or_default()))
        };
        let network_data = secrets.text_of(template.network_data_secret_ref.as_ref(), "networkData").await?;
        let recipe = Self {
            join,
            base: secrets.text_of(base, USER_DATA_KEY).await?,
            network_data: network_data.as_deref().map(read_network_data).transpose()?,
        };
        recipe.user_data(Some(&Invitation::default())).map_err(|problem| {
            let secret = base.map_or("", |secret| &secret.name);
            Problem::new(&problem.reason, format!("the Secret {secret}: {}", problem.message))
        })?;
        Ok(recipe)
    }

    pub fn needs_invitation(&self) -> bool {
        self.join.is_some()
    }

    pub fn user_data(&self, invitation: Option<&Invitation>) -> Result<String, Problem> {
        match self.join.as_ref().zip(invitation) {
            Some((join, invitation)) => user_data::merge(self.base.as_deref(), &join.script(invitation)),
            None => {
                let base = self.base.clone().unwrap_or_default();
                user_data::check(&base).map(|()| base)
            }
        }
    }
}

/// The script that undoes a join, for hosts that keep their disks.
pub async fn reset_script(secrets: &Secrets, method: &JoinMethod) -> Result<String, Problem> {
    let scripts = method.script.as_ref().map(|script| &script.secret_ref);
    match scripts.or(method.user_data.as_ref().map(|own| &own.secret_ref)) {
        Some(secret) => secrets.open(secret).await?.text("reset"),
        None => Ok(kubeadm_reset(&method.kubeadm.clone().unwrap_or_default())),
    }
}
