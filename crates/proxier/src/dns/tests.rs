//! The responder between two in-memory API servers and a DNS server on loopback.

use std::str::FromStr;

use domain::{
    base::{Message, MessageBuilder, Name, Rtype},
    rdata::{A, Aaaa, AllRecordData, Cname, Ptr, Srv},
};
use k8s_openapi::api::core::v1::Node;
use kubeocean_fake_api::{FakeApi, Fault, WRITES};
use kubeocean_runtime::clock::now;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    net::{TcpListener, UdpSocket},
    time::{Instant, sleep},
};

use super::*;

const MOUNT: &str = "kubeocean-worker";
const POD: &str = "10.2.0.5";
const DB: &str = "db.team.svc.cluster.local";
/// What the cluster's DNS knows: each record's name, type and data.
const ZONE: [(&str, &str, &str); 13] = [
    (DB, "A", "10.96.0.5"),
    (DB, "AAAA", "fd00::5"),
    ("cache.other.svc.cluster.local", "A", "10.96.0.6"),
    ("gone.team.svc.cluster.local", "A", "10.96.0.7"),
    ("peers.team.svc.cluster.local", "A", "10.1.0.1"),
    ("kubernetes.default.svc.cluster.local", "A", "10.96.0.1"),
    ("kube-dns.kube-system.svc.cluster.local", "A", "10.96.0.10"),
    ("alias.team.svc.cluster.local", "CNAME", DB),
    ("_sql._tcp.db.team.svc.cluster.local", "SRV", DB),
    ("example.com", "A", "192.0.2.1"),
    ("rewritten.example.com", "A", "10.96.0.5"),
    ("5.0.96.10.in-addr.arpa", "PTR", DB),
    ("1.0.1.10.in-addr.arpa", "PTR", "peers.team.svc.cluster.local"),
];

fn name(text: &str) -> Name<Vec<u8>> {
    Name::from_str(text).unwrap()
}

fn zone_reply(query: &[u8]) -> Vec<u8> {
    let query = Message::from_slice(query).unwrap();
    let question = query.sole_question().unwrap();
    let records = |owner: &str, type_: &str| {
        let is_asked = |(own, own_type, _): &(&str, &str, &str)| {
            own.eq_ignore_ascii_case(owner) && [type_, "CNAME"].contains(own_type)
        };
        let record = |(_, type_, data): (&str, &str, &str)| {
            let data: AllRecordData<Vec<u8>, _> = match type_ {
                "A" => A::new(data.parse().unwrap()).into(),
                "AAAA" => Aaaa::new(data.parse().unwrap()).into(),
                "CNAME" => Cname::new(name(data)).into(),
                "PTR" => Ptr::new(name(data)).into(),
                _ => Srv::new(0, 0, 5432, name(data)).into(),
            };
            (name(owner), 30, data)
        };
        ZONE.into_iter().filter(is_asked).map(record).collect::<Vec<_>>()
    };
    let (owner, type_) = (question.qname().to_string(), question.qtype().to_string());
    let mut reply = MessageBuilder::new_vec().start_answer(query, Rcode::NOERROR).unwrap();
    let followed = if owner.starts_with("alias") { records(DB, &type_) } else { Vec::new() };
    records(&owner, &type_).into_iter().chain(followed).for_each(|record| reply.push(record).unwrap());
    let mut reply = reply.additional();
    records(DB, "A").into_iter().filter(|_| type_ == "SRV").for_each(|record| reply.push(record).unwrap());
    reply.finish()
}

async fn start_zone() -> SocketAddr {
    let (socket, listener) = loop {
        let socket = UdpSocket::bind("127.0.0.1:0").await.unwrap();
        if let Ok(listener) = TcpListener::bind(socket.local_addr().unwrap()).await {
            break (socket, listener);
        }
    };
    let address = socket.local_addr().unwrap();
    tokio::spawn(async move {
        let mut query = [0; 512];
        while let Ok((length, client)) = socket.recv_from(&mut query).await {
            socket.send_to(&zone_reply(&query[..length]), client).await.unwrap();
        }
    });
    tokio::spawn(async move {
        while let Ok((mut stream, _)) = listener.accept().await {
            let query = upstream::read_message(&mut stream).await.unwrap();
            upstream::write_message(&mut stream, &zone_reply(&query)).await.unwrap();
        }
    });
    address
}

struct World {
    computing: FakeApi,
    worker: FakeApi,
    responder: Arc<Responder>,
    uid: String,
}

fn object(key: &str, mut rest: Value) -> Value {
    let (namespace, name) = key.split_once('/').unwrap();
    (rest["metadata"]["namespace"], rest["metadata"]["name"]) = (namespace.into(), name.into());
    rest
}

impl World {
    /// The clock is real, since a paused one would run ahead of the sockets.
    async fn new(settle_seconds: u8) -> Self {
        let (computing, worker) = (FakeApi::new(now), FakeApi::new(now));
        let spec = json!({ "clusterID": "c", "secretRef": { "name": "s", "namespace": "s" } });
        let binding = computing.create("clusterbindings", json!({ "metadata": { "name": "b" }, "spec": spec }));
        let binding = Binding::read(serde_json::from_value(binding).unwrap()).unwrap();
        let service = |address: &str| json!({ "spec": { "clusterIP": address, "selector": { "app": "a" }, "ports": [{ "port": 1 }] } });
        for (key, address) in [
            ("team/db", "10.96.0.5"),
            ("other/cache", "10.96.0.6"),
            ("team/peers", "None"),
            ("default/kubernetes", "10.96.0.1"),
        ] {
            computing.create("services", object(key, service(address)));
        }
        let labelled =
            json!({ "metadata": { "labels": { "k8s-app": "kube-dns" } }, "spec": { "clusterIP": "10.96.0.10" } });
        computing.create("services", object("kube-system/kube-dns", labelled));
        let slice = json!({
            "metadata": { "labels": { "kubernetes.io/service-name": "db" } }, "addressType": "IPv4", "endpoints": [{ "addresses": ["10.1.0.9"] }],
        });
        computing.create("endpointslices", object("team/db-1", slice));

        let anchor = json!({
            "metadata": { "annotations": { "kubeocean.io/binding-uid": binding.uid() } },
            "data": { "services": "true", "serviceSettleSeconds": settle_seconds.to_string() },
        });
        worker.create("configmaps", object(&format!("{MOUNT}/kubeocean-anchor"), anchor));
        for (name, address) in [(API_MIRROR, "10.96.0.2"), (DNS_MIRROR, "10.96.0.3")] {
            worker.create("services", object(&format!("{MOUNT}/{name}"), json!({ "spec": { "clusterIP": address } })));
        }
        worker.create("nodes", json!({ "metadata": { "name": "ranged" }, "spec": { "podCIDRs": ["10.2.7.0/24"] } }));
        // The ranges are equal, so the first mirror gets the address that `other/cache` has at home.
        let next = Mutex::new(5..);
        worker.mutate_new("services", move |service| {
            service["spec"]["clusterIP"] = format!("10.96.0.{}", next.lock().next().unwrap() + 1).into();
        });

        let config = Config {
            cluster_domain: "Cluster.Local.".to_owned(),
            upstream: Some(start_zone().await),
            further_clients: vec!["198.51.100.0/24".parse().unwrap()],
        };
        let caches = Arc::new(WorkerCaches::new(&worker.client(), binding.uid(), MOUNT));
        let vnodes = Arc::new(Cache::new(Objects::of::<Node>(&computing.client()), |_| None));
        let responder =
            Arc::new(Responder::new([&computing.client(), &worker.client()], &binding, caches.clone(), vnodes, config));
        let world = Self { computing, worker, responder: responder.clone(), uid: binding.uid().to_owned() };
        world.add_pod("app", "node", json!({ "podIP": POD, "hostIP": "10.2.255.1" }), now());
        tokio::spawn(async move { join!(responder.watch(), caches.watch()) });
        world.responder.synced().await;
        world
    }

    fn add_pod(&self, name: &str, node: &str, status: Value, created: jiff::Timestamp) {
        let marks =
            ["pod-name", "pod-namespace", "pod-uid", "node-name"].map(|mark| format!("kubeocean.io/virtual-{mark}"));
        let annotations: Value = marks.into_iter().zip([name, "team", name, "vnode"]).collect();
        let metadata = json!({ "labels": { "kubeocean.io/binding-uid": self.uid }, "annotations": annotations, "creationTimestamp": created });
        let pod = json!({ "metadata": metadata, "spec": { "nodeName": node }, "status": status });
        self.worker.create("pods", object(&format!("{MOUNT}/{name}"), pod));
    }

    /// The reply's code, and then each record's name, and its address or target.
    async fn ask_as(&self, source: &str, transport: Transport, type_: Rtype, asked: &str) -> String {
        let mut query = MessageBuilder::new_vec().question();
        query.header_mut().set_id(7);
        query.push((name(asked), type_)).unwrap();
        let reply = self.responder.answer(&query.finish(), source.parse().unwrap(), transport).await.unwrap();
        let reply = Message::from_slice(&reply).unwrap();
        assert_eq!((reply.header().id(), reply.sole_question().unwrap().qname().to_string()), (7, asked.to_owned()));
        let show = |(record, _): (domain::base::ParsedRecord<'_, [u8]>, _)| {
            let record = record.into_any_record::<AllRecordData<_, _>>().unwrap();
            format!(", {} {}", record.owner(), record.data())
        };
        format!("{}{}", reply.header().rcode(), reply.iter().map(Result::unwrap).map(show).collect::<String>())
    }

    async fn ask(&self, asked: &str) -> String {
        self.ask_as(POD, Transport::Udp, Rtype::A, asked).await
    }

    fn mirror(&self) -> Value {
        self.worker.list("services").into_iter().find(|one| one["metadata"]["labels"].is_object()).unwrap()
    }

    fn writes(&self) -> String {
        self.worker
            .calls(WRITES, "*")
            .iter()
            .map(|call| format!("{} {}", call.verb, call.resource))
            .collect::<Vec<_>>()
            .join(", ")
    }
}

async fn until(what: &str, holds: impl Fn() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < Duration::from_secs(60), "waited in vain until {what}");
        sleep(Duration::from_millis(2)).await;
    }
}

#[tokio::test]
async fn each_cluster_ip_is_replaced_and_everything_else_passes() {
    let world = World::new(0).await;
    let mixed = "dB.TeaM.sVc.ClusteR.LocaL";
    for transport in [Transport::Udp, Transport::Tcp] {
        for (type_, asked, expected) in [
            (Rtype::A, DB, format!("{DB} 10.96.0.6")),
            (Rtype::A, mixed, format!("{mixed} 10.96.0.6")),
            (Rtype::A, "alias.team.svc.cluster.local", format!("alias.team.svc.cluster.local {DB}., {DB} 10.96.0.6")),
            (
                Rtype::SRV,
                "_sql._tcp.db.team.svc.cluster.local",
                format!("_sql._tcp.{DB} 0 0 5432 {DB}, {DB} 10.96.0.6"),
            ),
            (Rtype::A, "rewritten.example.com", "rewritten.example.com 10.96.0.6".to_owned()),
            (Rtype::PTR, "6.0.96.10.IN-ADDR.arpa", format!("6.0.96.10.IN-ADDR.arpa {DB}.")),
            (Rtype::PTR, "1.0.1.10.in-addr.arpa", "1.0.1.10.in-addr.arpa peers.team.svc.cluster.local.".to_owned()),
            (Rtype::A, "peers.team.svc.cluster.local", "peers.team.svc.cluster.local 10.1.0.1".to_owned()),
            (Rtype::A, "example.com", "example.com 192.0.2.1".to_owned()),
            (
                Rtype::A,
                "kubernetes.default.svc.cluster.local",
                "kubernetes.default.svc.cluster.local 10.96.0.2".to_owned(),
            ),
            (
                Rtype::A,
                "kube-dns.kube-system.svc.cluster.local",
                "kube-dns.kube-system.svc.cluster.local 10.96.0.3".to_owned(),
            ),
        ] {
            assert_eq!(world.ask_as(POD, transport, type_, asked).await, format!("NOERROR, {expected}"));
        }
    }
    assert_eq!(world.writes(), "create services, create endpointslices");
    assert_eq!(world.worker.list("endpointslices")[0]["endpoints"][0]["addresses"], json!(["10.1.0.9"]));
}

#[tokio::test]
async fn a_cluster_ip_without_a_mirror_is_never_handed_out() {
    let world = World::new(0).await;
    assert_eq!(world.ask("gone.team.svc.cluster.local").await, "NOERROR");
    assert_eq!(world.ask_as(POD, Transport::Udp, Rtype::AAAA, DB).await, "NOERROR", "the mirror has no IPv6 address");

    world.computing.pause_watches("services");
    world.computing.create("services", object("team/gone", json!({ "spec": { "clusterIP": "10.96.0.7" } })));
    let refusal = world.worker.inject("create", "services", Fault::Refuse(403));
    world.worker.clear_calls();
    for _ in 0..3 {
        assert_eq!(world.ask("gone.team.svc.cluster.local").await, "SERVFAIL");
    }
    assert_eq!(world.writes(), "create services");
    until("the pod and the Service have an Event", || world.computing.list("events").len() == 2).await;
    assert!(world.computing.list("events").iter().all(|event| event["reason"] == "FailedMirror"));
    refusal.lift();
    assert_eq!(world.ask(DB).await, format!("NOERROR, {DB} 10.96.0.6"));
}

#[tokio::test]
async fn many_first_lookups_make_one_mirror_and_wait_until_it_has_settled() {
    let (world, started) = (World::new(1).await, Instant::now());
    let ask = async |_| (world.ask(DB).await, started.elapsed() >= Duration::from_secs(1));
    assert_eq!(join_all((0..50).map(ask)).await, vec![(format!("NOERROR, {DB} 10.96.0.6"), true); 50]);
    assert_eq!(world.writes(), "create services, create endpointslices");
}

#[tokio::test]
async fn a_mirror_is_kept_for_a_younger_pod_of_another_namespace_even_if_it_was_just_removed() {
    const CACHE: &str = "cache.other.svc.cluster.local";
    let world = World::new(0).await;
    let mirror = || world.mirror();
    let known_until = || {
        mirror()["metadata"]["annotations"]["kubeocean.io/known-until"]
            .as_str()
            .unwrap()
            .parse::<jiff::Timestamp>()
            .unwrap()
    };
    world.ask(CACHE).await;
    for (hours, address, is_removed, expected) in
        [(1, "10.2.0.6", false, "10.96.0.6"), (2, "10.2.0.7", true, "10.96.0.7")]
    {
        let created = now() + jiff::SignedDuration::from_hours(hours);
        world.add_pod(&format!("later-{hours}"), "node", json!({ "podIP": address }), created);
        until("the pod is known", || world.responder.clients.is_known(address.parse().unwrap()) == Some(true)).await;
        if is_removed {
            world.worker.pause_watches("services");
            world.worker.delete("services", &format!("{MOUNT}/{}", mirror()["metadata"]["name"].as_str().unwrap()));
        }
        assert_eq!(
            world.ask_as(address, Transport::Udp, Rtype::A, CACHE).await,
            format!("NOERROR, {CACHE} {expected}")
        );
        assert!(known_until() > created);
        world.worker.clear_calls();
        world.ask_as(address, Transport::Udp, Rtype::A, CACHE).await;
        assert_eq!(world.writes(), "");
    }
}

#[tokio::test]
async fn a_passing_failure_neither_fails_a_lookup_nor_loses_who_was_told() {
    const CACHE: &str = "cache.other.svc.cluster.local";
    let world = World::new(0).await;
    world.worker.inject("create", "services", Fault::Refuse(500)).times(1);
    assert_eq!(world.ask(CACHE).await, format!("NOERROR, {CACHE} 10.96.0.6"));
    let known = |what: &str| world.mirror()["metadata"]["annotations"][format!("kubeocean.io/known-{what}")].clone();
    assert_eq!(known("in"), "team");

    let (before, down) = (known("until"), world.worker.inject("patch", "services", Fault::Refuse(503)));
    world.add_pod("later", "node", json!({ "podIP": "10.2.0.6" }), now() + jiff::SignedDuration::from_hours(1));
    until("the pod is known", || world.responder.clients.is_known("10.2.0.6".parse().unwrap()) == Some(true)).await;
    assert_eq!(world.ask_as("10.2.0.6", Transport::Udp, Rtype::A, CACHE).await, format!("NOERROR, {CACHE} 10.96.0.6"));
    assert_eq!(known("until"), before);
    down.lift();
    until("it is recorded", || known("until") != before).await;
}

#[tokio::test]
async fn the_mirror_of_a_service_that_has_come_back_leads_to_it_before_it_is_handed_out() {
    let world = World::new(0).await;
    world.ask(DB).await;
    let name = |object: &Value| object["metadata"]["name"].as_str().unwrap().to_owned();
    let (mirror, selector) = (name(&world.mirror()), world.mirror()["spec"]["selector"].clone());
    world.worker.edit("services", &format!("{MOUNT}/{mirror}"), |mirror| {
        mirror["spec"]["selector"] = json!({ "kubeocean.io/no-pod": "deleted" });
    });
    world.worker.delete("endpointslices", &format!("{MOUNT}/{}", name(&world.worker.list("endpointslices")[0])));
    until("it is seen", || world.responder.mirrors.by_name(&mirror).unwrap().is_emptied()).await;
    assert_eq!(world.ask(DB).await, format!("NOERROR, {DB} 10.96.0.6"));
    assert_eq!((&world.mirror()["spec"]["selector"], world.worker.list("endpointslices").len()), (&selector, 1));
}

#[tokio::test]
async fn only_leased_pods_are_answered_also_before_their_address_is_reported() {
    let world = World::new(0).await;
    let code = async |source: &str| world.ask_as(source, Transport::Udp, Rtype::A, "example.com").await[..7].to_owned();
    for (source, expected) in
        [(POD, "NOERROR"), ("10.2.255.1", "NOERROR"), ("198.51.100.9", "NOERROR"), ("10.2.7.9", "REFUSED")]
    {
        assert_eq!(code(source).await, expected, "{source}");
    }
    world.add_pod("starting", "ranged", json!({}), now());
    until("the pod is known", || world.responder.clients.is_known("10.9.0.1".parse().unwrap()).is_some()).await;
    assert_eq!(code("10.2.7.9").await, "NOERROR");
    // A pod that is stuck in a hook may have any address of a pod network.
    assert_eq!(<[_; 2]>::from(join!(code("100.64.0.1"), code("203.0.113.1"))), ["NOERROR", "REFUSED"]);
    let report = async {
        tokio::task::yield_now().await;
        world.worker.patch("pods", &format!("{MOUNT}/starting"), json!({ "status": { "podIP": "10.9.0.1" } }));
    };
    let (reported, stranger, ()) = join!(code("10.9.0.1"), code("10.9.0.2"), report);
    assert_eq!([reported, stranger], ["NOERROR", "REFUSED"]);
}

#[tokio::test]
async fn what_is_no_ordinary_query_is_turned_away() {
    let world = World::new(0).await;
    assert_eq!(world.ask_as(POD, Transport::Tcp, Rtype::AXFR, "cluster.local").await, "REFUSED");
    let header = |flags: u8, questions: u8| vec![0, 7, flags, 0, 0, questions, 0, 0, 0, 0, 0, 0];
    let looping = [header(0, 1), vec![0xc0, 12, 0, 1, 0, 1]].concat();
    for (message, expected) in [
        (vec![0; 11], None),
        (header(0x80, 0), None),
        (header(0x28, 0), Some(Rcode::NOTIMP)),
        (header(0, 0), Some(Rcode::FORMERR)),
        (header(0, 1), Some(Rcode::FORMERR)),
        (looping, Some(Rcode::FORMERR)),
    ] {
        let reply = world.responder.answer(&message, POD.parse().unwrap(), Transport::Udp).await;
        assert_eq!(reply.map(|reply| Message::from_octets(reply).unwrap().header().rcode()), expected, "{message:?}");
    }
}

#[test]
fn a_damaged_answer_causes_no_panic_and_a_large_one_is_truncated() {
    let mut query = MessageBuilder::new_vec().question();
    query.push((name("_sql._tcp.db.team.svc.cluster.local"), Rtype::SRV)).unwrap();
    let query = query.finish();
    let (whole, query) = (zone_reply(&query), Query::read(&query).unwrap());
    let rewrite = |bytes: &[u8], limit| Answer::read(bytes)?.rewritten(&query, &HashMap::new(), limit);
    for position in 0..whole.len() {
        assert_eq!(Answer::read(&whole[..position]).and_then(|answer| answer.addresses()).map(drop), None);
        for byte in [0, 1, 0x3f, 0xc0, 0xff] {
            let mut damaged = whole.clone();
            damaged[position] = byte;
            rewrite(&damaged, 512);
        }
    }
    let truncated = Message::from_octets(rewrite(&whole, 60).unwrap()).unwrap();
    assert_eq!(
        (truncated.header().tc(), truncated.header_counts().ancount(), truncated.header_counts().arcount()),
        (true, 0, 0)
    );
}
