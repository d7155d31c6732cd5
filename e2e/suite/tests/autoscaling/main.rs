//! Node groups that follow demand, on real kubelets that join over SSH. `hack/test.sh --long autoscaling` runs these tests.

#![cfg(test)]

mod borrowed;
mod crashes;
mod owned;

mod prelude {
    pub use kubeocean_e2e::nodegroup::prelude::*;

    /// Creates the example's group on these hosts, with changes to its `autoscaling`.
    pub fn autoscale(group: &Group, hosts: &[Host], autoscaling: Value) {
        let ssh = &group.manifest(hosts, json!({}))["spec"];
        let autoscaling = merged(json!({ "scaleDownAfter": "15s" }), autoscaling);
        let own = json!({ "clusterRef": ssh["clusterRef"], "provider": ssh["provider"], "autoscaling": autoscaling });
        COMPUTING
            .put(&group.object("NodeGroup", merged(yaml(&example("group-autoscaling.yaml")), json!({ "spec": own }))));
        group.until("Ready", "");
    }

    /// Waits until the group's `status.autoscaling` is as wanted, and returns it.
    #[track_caller]
    pub fn until_autoscaled(group: &Group, is_wanted: impl Fn(&Value) -> bool) -> Value {
        let look = || group.get()["status"]["autoscaling"].take();
        wait::until(&format!("the autoscaling of {}", group.name), look, is_wanted)
    }
}
