//! The contract, and what a real server cannot be made to show: faults, and the check for write loops.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    time::Duration,
};

use http::Request;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

use super::*;

const PATH: &str = "/api/v1/namespaces/team/configmaps";

fn server() -> FakeApi {
    let server = FakeApi::new(Timestamp::now);
    server.create("configmaps", json!({ "metadata": { "namespace": "team", "name": "a" } }));
    server
}

async fn write(client: &Client, value: usize) -> kube::Result<String> {
    let request = Request::patch(format!("{PATH}/a")).header("content-type", "application/merge-patch+json");
    client.request_text(request.body(json!({ "data": { "key": value.to_string() } }).to_string().into()).unwrap()).await
}

async fn watch(client: &Client) -> kube::Result<String> {
    let path = format!("{PATH}?watch=true&resourceVersion=2&timeoutSeconds=60");
    client.request_text(Request::get(path).body(Vec::new()).unwrap()).await
}

#[tokio::test(start_paused = true)]
async fn keeps_the_contract() {
    contract::check(&FakeApi::new(Timestamp::now).client(), "team").await;
}

#[tokio::test(start_paused = true)]
async fn each_fault_decides_what_is_stored_and_what_is_heard() {
    let minute = Duration::from_secs(60);
    for (fault, is_stored, heard, code) in [
        (Fault::Refuse(403), false, "an error", Some(403)),
        (Fault::Disconnect, false, "an error", None),
        (Fault::LoseAnswer, true, "an error", Some(200)),
        (Fault::Delay(minute / 60), true, "success", Some(200)),
        (Fault::Delay(minute), false, "nothing", None),
        (Fault::DelayAnswer(minute), true, "nothing", Some(200)),
        (Fault::Hold, false, "nothing", None),
        (Fault::HoldAnswer, true, "nothing", Some(200)),
    ] {
        let server = server();
        let injection = server.inject(WRITES, "configmaps", fault.clone()).on("team/a").times(1);
        let outcome = match timeout(minute / 2, write(&server.client(), 1)).await {
            Ok(Ok(_)) => "success",
            Ok(Err(_)) => "an error",
            Err(_) => "nothing",
        };
        let stored = server.get("configmaps", "team/a").unwrap()["data"]["key"] == "1";
        assert_eq!((stored, outcome, server.calls("*", "*")[0].code), (is_stored, heard, code), "{fault:?}");
        write(&server.client(), 2).await.unwrap();
        assert_eq!(injection.hits(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_watch_ends_on_time_or_as_the_test_says() {
    let ending = async |damage: fn(&FakeApi)| {
        let (server, started) = (server(), Instant::now());
        let (client, later) = (server.client(), async {
            sleep(Duration::from_secs(10)).await;
            damage(&server);
            server.delete("configmaps", "team/a");
        });
        let (text, ()) = tokio::join!(watch(&client), later);
        let event = text.ok().map(|text| serde_json::from_str::<Value>(&text).unwrap_or_default());
        (started.elapsed().as_secs(), event.map(|event| json!([event["type"], event["object"]["code"]])))
    };
    assert_eq!(ending(|_| {}).await, (60, Some(json!(["DELETED", null]))));
    assert_eq!(ending(|server| server.pause_watches("configmaps")).await, (60, Some(json!([null, null]))));
    assert_eq!(ending(|server| server.expire_watches("configmaps")).await, (10, Some(json!(["ERROR", 410]))));
    assert_eq!(ending(|server| server.break_watches("*")).await, (10, None));
}

#[tokio::test(start_paused = true)]
async fn a_write_loop_fails_the_test_even_in_a_spawned_task() {
    // Refused writes, writes that change nothing, and writes that each change something.
    for (is_refused, step) in [(true, 1), (false, 0), (false, 1)] {
        let server = server();
        server.inject("patch", "*", Fault::Refuse(403)).when(move |_| is_refused);
        let client = server.client();
        let task = tokio::spawn(async move {
            for count in 0..1000 {
                let _ = write(&client, count * step).await;
            }
        });
        assert!(task.await.unwrap_err().is_panic());
        let panic = catch_unwind(AssertUnwindSafe(|| drop(server))).unwrap_err();
        assert!(panic.downcast_ref::<String>().unwrap().starts_with("a write loop"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_back_off_is_no_write_loop() {
    let server = server();
    server.inject("patch", "*", Fault::Refuse(500));
    for attempt in 0..100 {
        write(&server.client(), 1).await.unwrap_err();
        sleep(Duration::from_millis(50 << attempt.min(4))).await;
    }
}
