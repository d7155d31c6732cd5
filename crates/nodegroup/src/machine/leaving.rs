//! Removing a machine: token, cordon, drain, host, and the Node last, since a live kubelet would register it again.

use kube::Resource;
use kubeocean_api::nodegroup::{ABANDON_ANNOTATION, machine::Phase};

use super::Step;
use crate::{
    problem::Problem,
    provider::{self, Release},
    recipe,
    record::{self, Record},
    worker::node::Node,
};

impl Step<'_> {
    /// Succeeds once nothing of the machine is left.
    pub(super) async fn leave(&mut self) -> Result<(), Problem> {
        self.status.waiting_for = None;
        if self.machine.is_flagged(ABANDON_ANNOTATION) {
            // The way out when something is gone for good, so nothing may stop it. A token expires by itself.
            if let Err(problem) = self.abandon().await {
                tracing::warn!(machine = self.machine.key(), error = problem.message, "abandoned without cleaning up");
            }
            return Ok(());
        }
        let is_drained = matches!(self.status.phase, Some(Phase::Releasing | Phase::Quarantined));
        if !is_drained {
            self.status.phase = Some(Phase::Draining);
        }
        let node = self.node().await?;
        if let Some(node) = &node {
            self.worker()?.cordon(node).await?;
        }
        self.revoke_token().await?;
        if !is_drained {
            if let Some(node) = &node {
                self.drain(node).await?;
            }
            self.status.phase = Some(Phase::Releasing);
            return Err(Problem::new("Releasing", "giving back the host"));
        }
        self.release().await?;
        match self.node().await? {
            Some(node) => self.worker()?.delete_node(&node).await,
            None => Ok(()),
        }
    }

    async fn node(&self) -> Result<Option<Node>, Problem> {
        match &self.status.node_name {
            Some(name) => self.worker()?.current_node(name).await,
            None => Ok(None),
        }
    }

    async fn drain(&self, node: &Node) -> Result<(), Problem> {
        let worker = self.worker()?;
        let Err(problem) = worker.drain(node, self.now).await else { return Ok(()) };
        let began = self.machine.metadata.deletion_timestamp.as_ref().map_or(self.now, |time| time.0);
        let limit = self.settings.as_ref().and_then(|settings| settings.drain_timeout);
        if limit.is_none_or(|limit| self.now.duration_since(began.max(worker.watched_since)) < limit) {
            return Err(problem);
        }
        self.controller.events.warning(self.machine.object_ref(&()), "DrainTimedOut", &problem.message);
        Ok(())
    }

    /// A quarantined machine keeps its host from others, and shows why, until a later try succeeds.
    async fn release(&mut self) -> Result<(), Problem> {
        match self.ask_for_release().await {
            Ok(Release::Done) => Ok(()),
            Ok(Release::Working(what)) => {
                let cause = record::complaint(&self.status.conditions)
                    .filter(|_| self.status.phase == Some(Phase::Quarantined));
                Err(cause.unwrap_or_else(|| Problem::new("Releasing", what)))
            }
            Err(problem) => {
                self.status.phase = Some(Phase::Quarantined);
                Err(problem)
            }
        }
    }

    async fn ask_for_release(&self) -> Result<Release, Problem> {
        // Only Ironic can hold something for a machine that has no host on record.
        if self.status.host.is_none() && self.group.as_ref().is_none_or(|group| group.spec.provider.ironic.is_none()) {
            return Ok(Release::Done);
        }
        let group = self.group()?;
        let provider = provider::open(self.controller, &group).await?;
        let reset = match provider.needs_reset() {
            true => recipe::reset_script(&self.controller.secrets_of(self.machine), &self.machine.spec.join).await?,
            false => String::new(),
        };
        provider.release(self.machine, &reset).await
    }

    /// A node that still works is left as it is.
    async fn abandon(&mut self) -> Result<(), Problem> {
        self.revoke_token().await?;
        match self.node().await?.filter(|node| !node.is_ready()) {
            Some(node) => self.worker()?.delete_node(&node).await,
            None => Ok(()),
        }
    }
}
