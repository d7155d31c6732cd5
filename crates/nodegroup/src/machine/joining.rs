//! From no host to a Ready node, and the watch on it after that.

use kubeocean_api::nodegroup::{
    cluster::NodeNameSource,
    machine::{MachineStatus, Phase, Stage},
};

use super::{Step, stage};
use crate::{
    boot::join::Invitation,
    certificates,
    problem::Problem,
    provider::{self, Progress, Provider},
    recipe::Recipe,
    record::{self, Record},
    settings::{self, HealthRules},
    state::{By, cluster_not_found},
    worker::{Worker, node, tokens},
};

fn provisioning(message: impl ToString) -> Problem {
    Problem::new("Provisioning", message)
}

impl Step<'_> {
    pub(super) async fn join(&mut self) -> Result<(), Problem> {
        let worker = self.worker()?;
        match self.status.phase.unwrap_or_default() {
            Phase::Pending => self.claim().await,
            Phase::Provisioning => self.provision(&worker).await.map_err(|problem| self.fail_if_late(&worker, problem)),
            Phase::Running => self.watch(&worker).await,
            _ => {
                // The cause of the failure stays on show. Its deletion insists on the revocation.
                let _ = self.revoke_token().await;
                Err(record::complaint(&self.status.conditions).unwrap_or_else(|| Problem::new("JoinFailed", "")))
            }
        }
    }

    async fn recipe(&self) -> Result<Recipe, Problem> {
        Recipe::load(&self.controller.secrets_of(self.machine), &self.machine.spec.join, &self.machine.spec.template)
            .await
    }

    async fn claim(&mut self) -> Result<(), Problem> {
        self.status.waiting_for = Some(Stage::Provider);
        let (group, recipe) = (self.group()?, self.recipe().await?);
        let provider = provider::open(self.controller, &group).await?;
        provider.check(&self.machine.spec.template, recipe.base.as_deref()).await?;
        let claim = provider.claim(self.machine, recipe.network_data.as_ref()).await?;
        let claimed = provisioning(format!("claimed the host {}", claim.host.name));
        (self.status.host, self.status.addresses) = (Some(claim.host), claim.addresses);
        (self.status.phase, self.status.claim_time) = (Some(Phase::Provisioning), self.time());
        Err(claimed)
    }

    /// A Node of that name will be drained and deleted some day, so it must not be anybody else's.
    async fn choose_node_name(&mut self, worker: &Worker) -> Result<(), Problem> {
        let source = self.machine.spec.join.user_data.as_ref().and_then(|join| join.node_name_from);
        let name = match (source, &self.status.host) {
            (Some(NodeNameSource::Host), Some(host)) => host.name.to_ascii_lowercase(),
            _ => self.machine.name().to_owned(),
        };
        if !settings::is_dns_name(&name) {
            return Err(Problem::new("NodeNameInvalid", format!("the host's name {name:?} cannot be a node's")));
        }
        let has_node = worker.current_node(&name).await?.is_some();
        self.turn = Some(self.controller.identities.lock().await);
        let cluster = self.machine.sibling(&self.machine.spec.cluster_ref.name);
        if has_node || !self.controller.machines_by(&By::Node(&cluster, &name)).is_empty() {
            return Err(Problem::new("NodeNameTaken", format!("the cluster already has a node named {name}")));
        }
        self.status.node_name = Some(name);
        Ok(())
    }

    async fn provision(&mut self, worker: &Worker) -> Result<(), Problem> {
        let Some(node_name) = self.status.node_name.clone() else {
            self.choose_node_name(worker).await?;
            return self.record_token();
        };
        let node = worker.nodes.get(&node_name);
        if let Some(node) = &node {
            self.status.join_time = self.status.join_time.take().or(self.time());
            self.revoke_token().await?;
            worker.adopt(node, self.machine).await?;
        }
        let provided = if self.status.provision_time.is_none() { self.ask_provider(worker).await } else { Ok(()) };
        let (stage, wait) = stage::of(&self.status, node.is_some(), &certificates::requests_of(worker, &self.status));
        let is_node_ready = node.is_some_and(|node| node.is_ready());
        self.status.waiting_for = Some(if is_node_ready { Stage::Provider } else { stage });
        match provided {
            // A join that waits for its certificate looks to the provider like any that is running.
            Err(problem) if problem.reason != "Provisioning" || stage == Stage::Provider || is_node_ready => {
                Err(problem)
            }
            Ok(()) if is_node_ready => {
                (self.status.phase, self.status.waiting_for) = (Some(Phase::Running), None);
                Ok(())
            }
            _ => Err(wait),
        }
    }

    /// Ends the step, so that the ID is on record before its token exists.
    fn record_token(&mut self) -> Result<(), Problem> {
        if self.machine.spec.join.user_data.is_none() && self.status.token_id.is_none() {
            self.status.token_id = Some(tokens::new_id()?);
        }
        Err(provisioning("starting"))
    }

    async fn ask_provider(&mut self, worker: &Worker) -> Result<(), Problem> {
        let group = self.group()?;
        let provider = provider::open(self.controller, &group).await?;
        match provider.progress(self.machine).await? {
            Progress::NotStarted => self.start(worker, &*provider).await,
            Progress::Working(what) => Err(provisioning(what)),
            Progress::Done => {
                self.status.provision_time = self.time();
                Ok(())
            }
            Progress::Lost if self.status.join_time.is_none() => {
                self.revoke_token().await?;
                let conditions = std::mem::take(&mut self.status.conditions);
                self.status = MachineStatus { phase: Some(Phase::Pending), conditions, ..MachineStatus::default() };
                Err(provisioning("another machine got the host first"))
            }
            Progress::Lost => Err(self.fail(Problem::new("HostLost", "the claim on its host is gone"))),
            Progress::Failed(problem) => Err(self.fail(problem)),
        }
    }

    async fn start(&mut self, worker: &Worker, provider: &dyn Provider) -> Result<(), Problem> {
        let (machine, recipe) = (self.machine, self.recipe().await?);
        let user_data = if recipe.needs_invitation() {
            let Some(id) = &self.status.token_id else { return self.record_token() };
            let cluster = self.controller.clusters.get(&machine.sibling(&machine.spec.cluster_ref.name));
            let cluster = cluster.ok_or_else(|| cluster_not_found(&machine.spec.cluster_ref))?;
            let endpoint = worker.endpoint(&cluster).await?;
            let expiry = self.now.saturating_add(settings::token_ttl(&cluster.spec)?).unwrap_or(self.now);
            let Some(token) = worker.issue_token(machine, id, expiry).await? else {
                self.status.token_id = None;
                return self.record_token();
            };
            recipe.user_data(Some(&Invitation {
                node_name: self.status.node_name.as_deref().unwrap_or_default(),
                api_server: &endpoint.url,
                ca: &endpoint.ca,
                token: &token,
                taints: &machine.spec.template.taints,
            }))?
        } else {
            recipe.user_data(None)?
        };
        provider.start(machine, &user_data, recipe.network_data.as_ref()).await?;
        Err(provisioning("started"))
    }

    fn fail(&mut self, problem: Problem) -> Problem {
        self.status.phase = Some(Phase::Failed);
        problem
    }

    fn fail_if_late(&mut self, worker: &Worker, wait: Problem) -> Problem {
        let (Some(settings), Some(claimed)) = (&self.settings, &self.status.claim_time) else { return wait };
        let limit = settings.join_timeout;
        if self.status.phase != Some(Phase::Provisioning)
            || self.now.duration_since(claimed.0.max(worker.watched_since)) < limit
        {
            return wait;
        }
        self.fail(Problem::new("JoinTimedOut", format!("not Ready within {limit:#}: {}", wait.message)))
    }

    async fn watch(&mut self, worker: &Worker) -> Result<(), Problem> {
        let node = self.status.node_name.as_ref().and_then(|name| worker.nodes.get(name));
        if let Some(node) = &node {
            worker.adopt(node, self.machine).await?;
        }
        let rules = self.settings.as_ref().map_or_else(HealthRules::default, |settings| settings.health.clone());
        node::sickness(node.as_deref(), &rules, self.now).map_or(Ok(()), |sickness| Err(sickness.problem))
    }
}
