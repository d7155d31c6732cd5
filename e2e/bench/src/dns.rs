//! The time of a lookup from a leased pod and from a pod on a real node, with real kubelets and CoreDNS.

use std::{
    fs::{read_dir, read_to_string},
    net::{IpAddr, Ipv4Addr, UdpSocket},
    time::{Duration, Instant},
};

use domain::base::{Message, MessageBuilder, Name, Rtype};
use kubeocean_e2e::{
    install::{self, FIRST},
    nodes::{REAL_NODE, VNODE1},
    prelude::*,
};

use crate::{
    bare::milliseconds,
    report::{Report, percentile, progress},
};

const ROUNDS: usize = 10;
const LOOKUPS: usize = 200;
const PACE: Duration = Duration::from_millis(5);

/// Runs in a pod's network namespace, and prints each lookup's milliseconds. Each has its own socket, as a resolver's has.
pub fn time_lookups(server: IpAddr, name: &str) {
    let mut query = MessageBuilder::new_vec().question();
    query.push((Name::vec_from_str(name).unwrap(), Rtype::A)).unwrap();
    let mut reply = [0; 512];
    for _ in 0..LOOKUPS {
        let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(10))).unwrap();
        let sent = Instant::now();
        socket.send_to(query.as_slice(), (server, 53)).unwrap();
        let length = socket.recv(&mut reply).unwrap();
        println!("{}", milliseconds(sent.elapsed()));
        assert_eq!(Message::from_slice(&reply[..length]).unwrap().header_counts().ancount(), 1);
        std::thread::sleep(PACE);
    }
}

/// Starts a pod, and returns the command that runs [`time_lookups`] in its network namespace.
fn client(team: &Namespace, pod: &str, node: &str) -> String {
    let marker = format!("{}/{pod}", team.name);
    team.run(pod, node, json!({ "containers": [{ "env": [{ "name": "BENCH", "value": marker }] }] }));
    eventually_eq!(team.fetch(pod, "db"), "db");
    let is_in_pod = |process: &std::path::PathBuf| {
        read_to_string(process.join("environ")).is_ok_and(|all| all.contains(&format!("BENCH={marker}\0")))
    };
    let process = read_dir("/proc").unwrap().map(|entry| entry.unwrap().path()).find(is_in_pod).unwrap();
    let server = team.exec(pod, "awk '/^nameserver/ { print $2; exit }' /etc/resolv.conf");
    let program = std::env::current_exe().unwrap();
    format!("nsenter --net={}/ns/net {} --time-lookups-at {server}", process.display(), program.display())
}

pub fn measure(report: &mut Report) {
    progress("Installing, and starting a server and two clients");
    install::computing_chart("");
    FIRST.lend();
    let team = Namespace::new();
    team.serve("db", REAL_NODE);
    let clients = [client(&team, "leased", VNODE1), client(&team, "real", REAL_NODE)];
    for (kind, name) in [
        ("a Service", format!("db.{}.svc.cluster.local", team.name)),
        ("an outside name", "www.example.com".to_owned()),
    ] {
        let mut times = [Vec::new(), Vec::new()];
        for _ in 0..ROUNDS {
            for (client, times) in clients.iter().zip(&mut times) {
                let printed = Program::new(client).arg("--name").arg(&name).succeeds();
                times.extend(printed.lines().map(|line| line.parse::<f64>().unwrap()));
            }
        }
        let [leased, real] = times.each_ref().map(|times| percentile(times, 50));
        report.beside(&format!("Lookup of {kind}, median"), leased, "ms", real, Some(real + 1.0));
        let [leased, real] = times.each_ref().map(|times| percentile(times, 99));
        report.beside(&format!("Lookup of {kind}, p99"), leased, "ms", real, None);
    }
}
