//! The steps of a machine that is being deleted: cordon, revoke the token, drain, release the host, delete the Node.
//!
//! The Node is deleted last, because a running kubelet would register it again.

use std::sync::Arc;

use kube::Resource;
use kubeocean_api::nodegroup::{ABANDON_ANNOTATION, machine::Phase};

use super::{
    progress::{Progress, WaitReason, condition_text},
    reconciler::MachineReconciler,
};
use crate::{
    bootstrap,
    condition::{
        Activity::{Draining, Releasing},
        ConditionText, short_list,
    },
    error::Result,
    object::ObjectExt,
    provider::ReleaseState,
    worker::{nodes::Node, pods::DrainState},
};

impl MachineReconciler<'_> {
    /// Returns `Done` once nothing of the machine is left.
    pub async fn delete(&mut self) -> Result<Progress> {
        self.status.waiting_for = None;
        if self.machine.is_annotation_true(ABANDON_ANNOTATION) {
            // Users abandon a machine whose host or cluster is gone, so no error may block this. A token expires.
            if let Err(error) = self.abandon().await {
                tracing::warn!(machine = %self.key, %error, "abandoned without cleaning up");
            }
            return Ok(Progress::Done);
        }
        let is_drained = matches!(self.status.phase, Some(Phase::Releasing | Phase::Quarantined));
        if !is_drained {
            self.status.phase = Some(Phase::Draining);
        }
        let node = self.live_node().await?;
        if let Some(node) = &node {
            self.worker()?.nodes.cordon(node, &self.key).await?;
        }
        self.revoke_token().await?;

        if !is_drained {
            if let Some(node) = &node
                && let Progress::Waiting(reason) = self.drain(node).await?
            {
                return Ok(Progress::Waiting(reason));
            }
            self.status.phase = Some(Phase::Releasing);
            return Ok(Progress::in_progress(Releasing, "giving back the host"));
        }
        if let Progress::Waiting(reason) = self.release_or_quarantine().await? {
            return Ok(Progress::Waiting(reason));
        }
        if let Some(node) = self.live_node().await? {
            let why = format!("the WorkerMachine {} has released its host", self.key);
            self.worker()?.nodes.delete(&node, &why).await?;
        }
        Ok(Progress::Done)
    }

    async fn live_node(&self) -> Result<Option<Arc<Node>>> {
        match &self.status.node_name {
            Some(name) => self.worker()?.nodes.get_live(name).await,
            None => Ok(None),
        }
    }

    /// Returns `Done` once the node is empty, or the group's `drain.timeout` has expired.
    async fn drain(&self, node: &Node) -> Result<Progress> {
        let worker = self.worker()?;
        let result = worker.pods.drain(node, self.now).await.map(|state| match state {
            DrainState::Done => Progress::Done,
            DrainState::Terminating(pods) => {
                Progress::in_progress(Draining, format!("waiting for pods to stop: {}", short_list(&pods)))
            }
            DrainState::Blocked(pods) => {
                Progress::Waiting(WaitReason::DrainBlocked(format!("cannot evict {}", short_list(&pods))))
            }
        });
        if result == Ok(Progress::Done) || !self.has_drain_timed_out() {
            return result;
        }
        self.context.events.warning(self.machine.object_ref(&()), "DrainTimedOut", &condition_text(&result).message);
        Ok(Progress::Done)
    }

    fn has_drain_timed_out(&self) -> bool {
        let Some(timeout) = self.settings.as_ref().and_then(|settings| settings.drain_timeout) else { return false };
        let began = self.machine.metadata.deletion_timestamp.as_ref().map_or(self.now, |time| time.0);
        self.has_expired(began, timeout)
    }

    /// An error quarantines the machine. It then keeps its host from other machines, and shows the error until a
    /// later try succeeds.
    async fn release_or_quarantine(&mut self) -> Result<Progress> {
        match self.release().await {
            Ok(ReleaseState::Done) => Ok(Progress::Done),
            Ok(ReleaseState::InProgress(message)) => {
                if self.status.phase == Some(Phase::Quarantined)
                    && let Some(cause) = ConditionText::of_not_ready(&self.status.conditions)
                {
                    return Ok(Progress::Waiting(WaitReason::Unchanged(cause)));
                }
                Ok(Progress::in_progress(Releasing, message))
            }
            Err(error) => {
                self.status.phase = Some(Phase::Quarantined);
                Err(error)
            }
        }
    }

    async fn release(&self) -> Result<ReleaseState> {
        let has_host = self.status.host.is_some();
        let group = match self.group() {
            // Without its group there is no provider to ask, and a machine that has no host must not wait for one.
            Err(_) if !has_host => return Ok(ReleaseState::Done),
            group => group?,
        };
        let provider = self.context.provider_of(&group)?;
        if !has_host && !provider.claims_before_recording() {
            return Ok(ReleaseState::Done);
        }
        let reset_script = if provider.needs_reset_script() {
            bootstrap::reset_script(&self.context.secrets_of(self.machine), &self.machine.spec.join).await?
        } else {
            String::new()
        };
        provider.release(self.machine, &reset_script).await
    }

    /// Skips the drain and the release. A Node that is Ready still works, so it is left alone.
    async fn abandon(&mut self) -> Result<()> {
        self.revoke_token().await?;
        if let Some(node) = self.live_node().await?
            && !node.is_ready()
        {
            self.worker()?.nodes.delete(&node, &format!("the WorkerMachine {} was abandoned", self.key)).await?;
        }
        Ok(())
    }
}
