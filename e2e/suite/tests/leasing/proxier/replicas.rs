//! Two proxiers: losing one, and replacing one.

use super::{endpoint, serving};
use crate::prelude::*;

#[test]
fn exec_works_again_after_the_serving_replica_is_killed() {
    let _turn = turns::own(&SECOND);
    let team = Namespace::new();
    team.run("app", VNODE3, json!({}));
    let (killed, before) = (serving(&SECOND, VNODE3), endpoint(VNODE3));

    // SIGKILL, through the node's own list of the container's processes.
    let id = killed["status"]["containerStatuses"][0]["containerID"].text().trim_start_matches("containerd://");
    let node = std::fs::read_to_string(COMPUTING.file("cnode/init.pid")).unwrap();
    Program::new(&format!("nsenter --target {node} --mount --pid ctr -n k8s.io tasks kill -s KILL {id}")).succeeds();

    let after = wait::until("the vnode to move", || endpoint(VNODE3), |after| *after != before);
    assert_eq!(after.split_once(':').unwrap().1, before.split_once(':').unwrap().1, "the port");
    assert_eq!(team.exec("app", "echo again"), "again\n");
}

#[test]
fn a_stopping_replica_hands_over_and_drains_its_streams() {
    let _turn = turns::own(&SECOND);
    let team = Namespace::new();
    team.run("app", VNODE3, json!({}));
    let (stopping, before) = (serving(&SECOND, VNODE3), endpoint(VNODE3));
    let mut stream = team.kubectl("exec -i app -- cat").start();
    stream.send("before");
    assert_eq!(stream.line(), "before");

    COMPUTING.delete("pods", &stopping.key());
    eventually!(endpoint(VNODE3) != before);
    eventually!(COMPUTING.kubectl(&format!("-n {SYSTEM} logs {}", stopping.name())).succeeds().contains("stopping"));
    SECOND.until_ready();
    assert_eq!(team.exec("app", "echo new"), "new\n");
    stream.send("after");
    assert_eq!(stream.line(), "after");

    drop(stream);
    COMPUTING.until("pods", &stopping.key(), Value::is_null);
}
