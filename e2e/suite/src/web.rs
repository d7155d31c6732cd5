//! Web servers and their Services, for tests of who reaches whom.

use serde_json::{Value, json};

use crate::{
    namespace::{Namespace, template},
    object::{merged, yaml},
};

/// A pod template with the label `app`. It answers on the ports 8000, named `web`, and 8001 with the name of its app.
///
/// Once deleted it serves for five seconds more, as a server must whose clients are to see no error.
pub fn server(app: &str, node: &str) -> Value {
    let serve = format!(
        "echo {app} > /tmp/index.html; httpd -p 8000 -h /tmp; httpd -p 8001 -h /tmp
         trap 'sleep 5; exit 0' TERM; sleep 86400 & wait"
    );
    let container =
        yaml("{ports: [{name: web, containerPort: 8000}], readinessProbe: {tcpSocket: {port: web}, periodSeconds: 1}}");
    let container = merged(container, json!({ "command": ["sh", "-c", serve] }));
    template(node, json!({ "metadata": { "labels": { "app": app } }, "spec": { "containers": [container] } }))
}

impl Namespace {
    /// Creates the Service `app`, whose port 80 leads to that app's servers.
    #[track_caller]
    pub fn expose(&self, app: &str) -> Value {
        let ports = yaml("[{name: http, port: 80, targetPort: web}]");
        self.create("Service", app, json!({ "spec": { "selector": { "app": app }, "ports": ports } }))
    }

    /// Creates a server and its Service, and returns the pod once the Service leads to it.
    #[track_caller]
    pub fn serve(&self, app: &str, node: &str) -> Value {
        self.expose(app);
        self.create("Pod", app, server(app, node));
        let is_ready =
            |slices: &Vec<Value>| slices.iter().any(|slice| slice["endpoints"][0]["conditions"]["ready"] == true);
        let slices = || self.cluster.list("endpointslices", &self.name, &format!("kubernetes.io/service-name={app}"));
        crate::wait::until("a ready endpoint", slices, is_ready);
        self.ready(app)
    }

    /// One attempt from a pod: the page's first word, or `failed`.
    #[track_caller]
    pub fn fetch(&self, pod: &str, host: &str) -> String {
        self.exec(pod, &format!("timeout 20 wget -qO- http://{host} 2>/dev/null || echo failed")).trim().to_owned()
    }
}
