//! The steps of a machine that is not being deleted: claim a host, provision it, and then monitor its Node.

use std::sync::Arc;

use jiff::SignedDuration;
use kubeocean_api::nodegroup::{
    cluster::NodeNameSource,
    machine::{MachineStatus, Phase, Stage},
};

use super::{
    progress::{Progress, WaitReason, condition_text},
    reconciler::MachineReconciler,
    stage,
};
use crate::{
    boot::join::JoinConfig,
    bootstrap::BootstrapData,
    condition::{Activity::Provisioning, ConditionText},
    error::{Error, ErrorKind, Result},
    health,
    keys::ClusterKey,
    object::ObjectExt,
    provider::{ClaimState, Provider, ProvisionState},
    settings::{self, HealthRules},
    state::MachineIndex,
    worker::{Worker, nodes::Node, tokens},
};

impl MachineReconciler<'_> {
    /// Returns `Done` while the machine's Node is Ready and healthy.
    pub async fn join(&mut self) -> Result<Progress> {
        let worker = self.worker()?;
        match self.status.phase.unwrap_or_default() {
            Phase::Pending => self.claim_host().await,
            Phase::Provisioning => self.provision_or_time_out(&worker).await,
            Phase::Running => self.check_health(&worker).await,
            _ => {
                // An error here would hide why the machine failed. Its deletion revokes the token in any case.
                let _ = self.revoke_token().await;
                match ConditionText::of_not_ready(&self.status.conditions) {
                    Some(cause) => Ok(Progress::Waiting(WaitReason::Unchanged(cause))),
                    None => Err(Error::new(ErrorKind::JoinFailed, "")),
                }
            }
        }
    }

    async fn bootstrap_data(&self) -> Result<BootstrapData> {
        let spec = &self.machine.spec;
        BootstrapData::load(&self.context.secrets_of(self.machine), &spec.join, &spec.template).await
    }

    async fn claim_host(&mut self) -> Result<Progress> {
        self.status.waiting_for = Some(Stage::Provider);
        let (group, bootstrap) = (self.group()?, self.bootstrap_data().await?);
        let provider = self.context.provider_of(&group)?;
        provider.validate(&self.machine.spec.template, bootstrap.base_user_data.as_deref()).await?;
        match provider.claim(self.machine, bootstrap.network_data.as_ref()).await? {
            ClaimState::InProgress(message) => Ok(Progress::in_progress(Provisioning, message)),
            ClaimState::NoCapacity(cause) => Ok(Progress::Waiting(WaitReason::NoCapacity(cause))),
            ClaimState::Claimed(claim) => {
                let message = format!("claimed the host {}", claim.host.name);
                self.status.phase = Some(Phase::Provisioning);
                self.status.claim_time = Some(self.status_time());
                self.status.host = Some(claim.host);
                self.status.addresses = claim.addresses;
                Ok(Progress::in_progress(Provisioning, message))
            }
        }
    }

    async fn provision_or_time_out(&mut self, worker: &Worker) -> Result<Progress> {
        let expired = self.expired_join_timeout();
        let result = match &self.status.node_name {
            None => self.choose_node_name(worker).await,
            Some(name) => {
                // The machine must not fail only because the cache lacks its Node, or has an old version of it.
                let node =
                    if expired.is_some() { worker.nodes.get_live(name).await? } else { worker.nodes.cache.get(name) };
                self.provision(worker, node).await
            }
        };
        match expired {
            Some(timeout) if self.status.phase == Some(Phase::Provisioning) => {
                let message = format!("not Ready within {timeout:#}: {}", condition_text(&result).message);
                Err(self.fail(Error::new(ErrorKind::JoinTimedOut, message)))
            }
            _ => result,
        }
    }

    /// Returns the group's `joinTimeout` if the machine has used it up.
    fn expired_join_timeout(&self) -> Option<SignedDuration> {
        let (timeout, claimed) = (self.settings.as_ref()?.join_timeout, self.status.claim_time.as_ref()?.0);
        self.has_expired(claimed, timeout).then_some(timeout)
    }

    /// The name must be unused, because deleting the machine drains and deletes the Node of that name.
    async fn choose_node_name(&mut self, worker: &Worker) -> Result<Progress> {
        let source = self.machine.spec.join.user_data.as_ref().and_then(|join| join.node_name_from);
        let name = match (source, &self.status.host) {
            (Some(NodeNameSource::Host), Some(host)) => host.name.to_ascii_lowercase(),
            _ => self.machine.name().to_owned(),
        };
        if !settings::is_dns_name(&name) {
            return Err(Error::new(ErrorKind::NodeNameInvalid, format!("the host's name {name:?} cannot be a node's")));
        }
        let has_node = worker.nodes.get_live(&name).await?.is_some();
        self.identity_lock = Some(self.context.identity_lock.lock().await);
        let cluster = ClusterKey::of_machine(self.machine);
        if has_node || !self.context.machines.find(&MachineIndex::NodeName(cluster, name.clone())).is_empty() {
            return Err(Error::new(ErrorKind::NodeNameTaken, format!("the cluster already has a node named {name}")));
        }
        self.status.node_name = Some(name);
        self.choose_token_id()
    }

    /// This ends the step, so that the ID is stored before its token exists. A crash then cannot leak a token.
    fn choose_token_id(&mut self) -> Result<Progress> {
        if self.machine.spec.join.user_data.is_none() && self.status.token_id.is_none() {
            self.status.token_id = Some(tokens::new_id()?);
        }
        Ok(Progress::in_progress(Provisioning, "starting"))
    }

    async fn provision(&mut self, worker: &Worker, node: Option<Arc<Node>>) -> Result<Progress> {
        if let Some(node) = &node {
            self.status.join_time = self.status.join_time.take().or(Some(self.status_time()));
            self.revoke_token().await?;
            worker.nodes.apply_template(node, self.machine).await?;
        }
        let from_provider = match self.status.provision_time {
            Some(_) => Ok(Progress::Done),
            None => self.poll_provider(worker).await,
        };
        let (stage, from_cluster) = stage::current(&self.status, node.is_some(), &worker.csrs.of_machine(&self.status));
        let is_node_ready = node.is_some_and(|node| node.is_ready());
        self.status.waiting_for = Some(if is_node_ready { Stage::Provider } else { stage });
        match from_provider? {
            Progress::Done if is_node_ready => {
                self.status.phase = Some(Phase::Running);
                self.status.waiting_for = None;
                Ok(Progress::Done)
            }
            Progress::Waiting(reason) if self.status.waiting_for == Some(Stage::Provider) => {
                Ok(Progress::Waiting(reason))
            }
            // The provider only sees that the join is running. The cluster shows what the join waits for.
            _ => Ok(Progress::Waiting(from_cluster)),
        }
    }

    /// Returns `Done` once the provider has finished its part.
    async fn poll_provider(&mut self, worker: &Worker) -> Result<Progress> {
        let group = self.group()?;
        let provider = self.context.provider_of(&group)?;
        match provider.provision_state(self.machine).await? {
            ProvisionState::NotStarted => self.start(worker, &*provider).await,
            ProvisionState::InProgress(message) => Ok(Progress::in_progress(Provisioning, message)),
            ProvisionState::Done => {
                self.status.provision_time = Some(self.status_time());
                Ok(Progress::Done)
            }
            ProvisionState::ClaimLost if self.status.join_time.is_none() => {
                self.revoke_token().await?;
                let conditions = std::mem::take(&mut self.status.conditions);
                self.status = MachineStatus { phase: Some(Phase::Pending), conditions, ..MachineStatus::default() };
                Ok(Progress::in_progress(Provisioning, "another machine got the host first"))
            }
            ProvisionState::ClaimLost => {
                Err(self.fail(Error::new(ErrorKind::HostLost, "the claim on its host is gone")))
            }
            ProvisionState::Failed(error) => Err(self.fail(error)),
        }
    }

    async fn start(&mut self, worker: &Worker, provider: &dyn Provider) -> Result<Progress> {
        let bootstrap = self.bootstrap_data().await?;
        let user_data = if bootstrap.needs_token() {
            let Some(id) = &self.status.token_id else { return self.choose_token_id() };
            let cluster = self.context.cluster(&ClusterKey::of_machine(self.machine))?;
            let endpoint = worker.endpoint(&cluster).await?;
            let expiry = self.now.saturating_add(settings::token_ttl(&cluster.spec)?).unwrap_or(self.now);
            let Some(token) = worker.tokens.get_or_create(&self.key, id, expiry).await? else {
                self.status.token_id = None;
                return self.choose_token_id();
            };
            bootstrap.render_user_data(Some(&JoinConfig {
                node_name: self.status.node_name.as_deref().unwrap_or_default(),
                api_server: &endpoint.url,
                ca: &endpoint.ca,
                token: &token,
                taints: &self.machine.spec.template.taints,
            }))?
        } else {
            bootstrap.render_user_data(None)?
        };
        provider.start(self.machine, &user_data, bootstrap.network_data.as_ref()).await?;
        Ok(Progress::in_progress(Provisioning, "started"))
    }

    /// Marks the machine as failed for good. Its group then replaces it.
    fn fail(&mut self, error: Error) -> Error {
        self.status.phase = Some(Phase::Failed);
        error
    }

    /// This only reports the Node's health. The group decides on repairs.
    async fn check_health(&mut self, worker: &Worker) -> Result<Progress> {
        let node = self.status.node_name.as_ref().and_then(|name| worker.nodes.cache.get(name));
        if let Some(node) = &node {
            worker.nodes.apply_template(node, self.machine).await?;
        }
        let rules = self.settings.as_ref().map_or_else(HealthRules::default, |settings| settings.health.clone());
        let conditions = health::unhealthy_conditions(node.as_deref(), &rules, self.now);
        Ok(match conditions.into_iter().min_by_key(|condition| condition.timeout) {
            Some(condition) => Progress::Waiting(WaitReason::Unhealthy(condition)),
            None => Progress::Done,
        })
    }
}
