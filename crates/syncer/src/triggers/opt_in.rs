//! What makes the syncer look at a pod that its namespace's opt-in could let onto the vnodes: the pod, its namespace's
//! labels, and the binding.

use std::sync::Arc;

use kubeocean_translate::{
    Labels,
    node::opt_in::{self, Candidate},
};

use super::{OWN, Seen, Triggers};
use crate::model::keys::PodKey;

impl Triggers {
    pub(super) fn connect_opt_in(self: &Arc<Self>) {
        let binding = &self.stores.binding;
        self.on(&binding.opt_in.cache, |this, _, new| this.candidates(new));
        self.on(&self.stores.computing.namespaces, |this, _, new| this.namespace_labelled(new));
        on!(self, binding.settings, |this, _, _| this.candidates(&this.stores.binding.opt_in.cache.all()));
    }

    fn namespace_labelled(&self, labels: Seen<Labels>) {
        // The API server gives every namespace its name as a label.
        let name = labels.filter(|it| opt_in::is_labelled(it)).and_then(|it| it.get("kubernetes.io/metadata.name"));
        name.inspect(|name| self.candidates(&self.stores.binding.opt_in.cache.find(*name)));
    }

    fn candidates<'a>(&self, pods: impl IntoIterator<Item = &'a Arc<Candidate>>) {
        pods.into_iter().for_each(|pod| self.queues.opt_in.enqueue_with(PodKey::of(&pod.id), OWN));
    }
}
