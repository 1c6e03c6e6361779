//! The status page in Chromium. Part of the long suite.

use std::process::Stdio;

use bson::doc;
use docweir_testkit::readers;
use docweir_testkit::workload::object_id;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::Command;

use crate::rig::{Rig, numbered};
use crate::serve::SECRET;

const HOSTILE: &str = "<img src=x onerror=alert(1)>\"'&#?";

#[tokio::test]
#[ignore = "long suite"]
async fn the_page_shows_names_as_text_and_steers_behind_a_token() {
    let mut rig = Rig::new().await;
    (rig.uri, rig.db) = (rig.uri.replace(&format!("/{}?", rig.db.name()), "/shop?"), rig.client.database("shop"));
    rig.orders("orders", object_id, 20_000).await;
    for name in ["customers", "invoices"] {
        rig.insert(name, numbered(0..1200)).await;
    }
    let sections = format!(
        "[http.tokens.me]\nsecret = '{SECRET}'\nwrite = ['*']\n[buffers.clicks]
        [sync]\nwarehouse = $LAKE\ncommit_interval = '200ms'\nexclude = ['docweir_*']"
    );
    let (server, http) = rig.serve(&sections).await;
    let shot = concat!(env!("CARGO_TARGET_TMPDIR"), "/status-page.png");
    let mut command = Command::new(readers::script("node"));
    command.args(["status-page", &http.base, shot, SECRET]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut browser = command.kill_on_drop(true).spawn().unwrap();
    let (mut input, mut answers) =
        (browser.stdin.take().unwrap(), BufReader::new(browser.stdout.take().unwrap()).lines());
    let mut ask = async |verb: &str, selector: &str| -> Value {
        input.write_all(format!("{}\n", json!({verb: selector})).as_bytes()).await.unwrap();
        let answer: Value = serde_json::from_str(&answers.next_line().await.unwrap().unwrap()).unwrap();
        assert!(answer["error"].is_null(), "{verb} {selector}: {answer}");
        answer
    };

    let (hostile, clicks) = ("#tables tr[data-name*=onerror]", "#buffers tr[data-name=clicks]");
    ask("wait", "tr[data-name='shop.customers'][data-state=following]").await;
    rig.insert("customers", [doc! {"email": "a"}]).await;

    ask("click", "tr[data-name='shop.invoices'] [data-verb=recopy]").await;
    server.await_log("shop.invoices: reconciling").await;

    let token = format!("Bearer {SECRET}");
    let post =
        async |body: String| http.send("POST /v1/buffers/clicks/documents", &[("authorization", &token)], body).await;
    post(r#"[{"_id": 1}, {"_id": 1, "other": true}]"#.into()).await.expect(202);
    ask("wait", &format!("{clicks} [data-verb='dead/retry']")).await;
    ask("click", &format!("{clicks} [data-verb=pause]")).await;
    ask("wait", &format!("{clicks}[data-state=paused]")).await;
    post(json!(vec![json!({"page": "/cart"}); 5000]).to_string()).await.expect(202);
    ask("wait", &format!("{clicks} td:has-text('KiB')")).await;
    ask("screenshot", "").await;
    println!("see {shot}");

    rig.insert(HOSTILE, [doc! {}]).await;
    ask("wait", &format!("{hostile}[data-state=following]")).await;
    rig.insert(HOSTILE, [doc! {"<script>alert(2)</script>": 1}]).await;
    ask("wait", &format!("{hostile} small:has-text('<script>')")).await;
    assert!(ask("text", hostile).await.to_string().contains("img src=x onerror=alert(1)"));
    for (row, verb, state) in
        [(hostile, "pause", "paused"), (hostile, "resume", "following"), (clicks, "resume", "draining")]
    {
        ask("click", &format!("{row} [data-verb={verb}]")).await;
        ask("wait", &format!("{row}[data-state={state}]")).await;
    }
    assert_eq!((ask("problems", "").await, ask("text", "img").await), (json!([]), json!([])));
}
