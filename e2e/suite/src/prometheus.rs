//! A real Prometheus on loopback.

use std::net::{SocketAddr, TcpListener};

use serde_json::Value;

use crate::{
    command::{Program, Running},
    lab,
    object::Fields,
};

pub struct Prometheus {
    address: SocketAddr,
    _running: Running,
}

impl Prometheus {
    pub fn start(name: &str, config: &Value) -> Self {
        let [file, data] = ["yaml", "data"].map(|ending| lab::scratch(&format!("prometheus-{name}.{ending}")));
        std::fs::write(&file, config.to_string()).unwrap();
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let program = Program::new(&format!("prometheus --log.level error --web.listen-address {address}"));
        Self { address, _running: program.arg("--config.file").arg(file).arg("--storage.tsdb.path").arg(data).start() }
    }

    /// The series that a query finds: none while Prometheus is starting, or if the query is wrong.
    pub fn query(&self, query: &str) -> Vec<Value> {
        let curl =
            Program::new(&format!("curl --silent --noproxy * http://{}/api/v1/query --data-urlencode", self.address));
        let answer = curl.arg(format!("query={query}")).attempt().unwrap_or_default();
        serde_json::from_str::<Value>(&answer).unwrap_or_default()["data"]["result"].items().to_vec()
    }
}
