use serde_json::{Value, json};

use crate::support::*;

fn mail(to: &str, subject: &str, headers: Value) -> Value {
    json!({ "mail": [to, subject, headers] })
}

#[test]
fn a_mail_arrives_whole_and_keeps_its_message_id_on_a_retry() {
    let server = SmtpServer::start(None);
    let world = World::without_database().with_tenant(&server.setting());
    let runner = world.runner();
    runner.deploy("probe", "backoff = '1ms'");

    let send = mail("Buyer <buyer@example.org>", "订单", json!([["X-Order", "7"]]));
    let id = runner
        .probe("probe", json!([send, { "on": [1, { "panic": "after sending" }] }, "job"]))[2]["id"]
        .clone();

    assert_eq!(server.inbox().len(), 2);
    for mail in server.inbox() {
        assert_eq!(mail["to"], json!(["buyer@example.org"]));
        let message_id = format!("Message-ID: <{}.1@example.com>", id.as_str().unwrap());
        assert_says(
            &mail["text"],
            &[
                &message_id,
                "From: Shop <shop@example.com>",
                "X-Order: 7",
                "=?utf-8?b?6K6i5Y2V?=",
                "text/html",
                "a.csv",
            ],
        );
    }
}

#[test]
fn replies_are_sorted_and_text_cannot_add_a_header_or_a_recipient() {
    let server = SmtpServer::start(None);
    let world = World::without_database()
        .with_tenant(&format!("max-mails = 2\n{}\n[tenants.acme]", server.setting()));
    let runner = world.probe();
    let (fine, smuggled) = ("a@example.org", "x\r\nBcc: spy@example.org");

    for (step, kind, code) in [
        (mail("busy@example.org", "s", json!([])), "transient", json!("451")),
        (mail("nobody@example.org", "s", json!([])), "other", json!("550")),
        (mail("a@example.org, spy@example.org", "s", json!([])), "invalid", json!(null)),
        (
            mail("a@example.org>\r\nRCPT TO:<spy@example.org", "s", json!([])),
            "invalid",
            json!(null),
        ),
        (mail(fine, smuggled, json!([])), "invalid", json!(null)),
        (mail(fine, "s", json!([["X-Note", smuggled]])), "invalid", json!(null)),
        (mail(fine, "s", json!([[smuggled, "x"]])), "invalid", json!(null)),
        (mail(fine, "s", json!([["bcc", "spy@example.org"]])), "invalid", json!(null)),
    ] {
        let seen = runner.probe("probe", json!([{ "try": step }]));
        assert_eq!([&seen[0]["kind"], &seen[0]["code"]], [&json!(kind), &code], "{step}");
    }
    assert_eq!(server.inbox().len(), 0);

    assert_says(
        runner.probe_error("probe", json!([{ "times": [3, mail(fine, "s", json!([]))] }])),
        &["`max-mails`"],
    );
    runner.of("acme").deploy("probe", "attempts = 1");
    assert_says(
        runner.probe_error("probe", json!([mail(fine, "s", json!([]))])),
        &["no mail relay", "`smtp`"],
    );
    assert_eq!(server.inbox().len(), 2);
}

#[test]
fn a_relay_may_demand_tls_and_a_login() {
    let certificate = Certificate::new();
    let server = SmtpServer::start(Some(&certificate));
    let world = World::without_database();
    let config = |password: &str| {
        let url = format!("smtp://shop:{password}@localhost:{}?tls=required", server.port);
        format!(
            "{}smtp = {{ url = {url:?}, sender = 'shop@example.com' }}",
            world.config(None, None)
        )
    };
    let mut setup = Setup::with_config(&config("mistyped"));
    setup.environment.push(certificate.trust());
    let runner = setup.serve();
    runner.deploy("probe", "attempts = 1");
    let steps = json!([{ "try": mail("a@example.org", "s", json!([])) }]);

    // The operator's mistake is not the message's, so it is worth another attempt.
    let refused = runner.probe("probe", steps.clone());
    assert_eq!([&refused[0]["kind"], &refused[0]["code"]], ["denied", "535"]);
    assert!(!refused.to_string().contains("mistyped"));
    runner.reload(&config("hunter2"));
    runner.probe("probe", steps);
    assert_eq!(server.inbox().len(), 1);
}
