//! The real metrics-server, in a cluster of the busy lab.

use crate::{cluster::Cluster, command::Program, object::Fields};

const MANIFEST: &str = "e2e/suite/metrics-server.yaml";

/// Removed when dropped: while an API that extends the cluster is down, no namespace can be deleted.
pub struct MetricsServer(&'static Cluster);

impl MetricsServer {
    pub fn install(cluster: &'static Cluster) -> Self {
        Program::new("bash e2e/suite/load-program.sh metrics-server metrics-server").succeeds();
        let installed = Self(cluster);
        cluster.kubectl(&format!("apply -f {MANIFEST}")).succeeds();
        cluster.until("apiservices", "v1beta1.metrics.k8s.io", |service| service.is("Available"));
        installed
    }
}

impl Drop for MetricsServer {
    fn drop(&mut self) {
        let _ = self.0.kubectl(&format!("delete -f {MANIFEST}")).attempt();
    }
}
