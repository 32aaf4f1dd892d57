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

#[test]
fn a_refused_recipient_is_named_and_domains_go_as_punycode() {
    let server = SmtpServer::start(None);
    let world = World::without_database()
        .with_tenant(&server.setting().replace("example.com", "büro.example"));
    let runner = world.probe();
    let to =
        |all: &[&str]| json!([{ "mail-file": ["shop@example.com", all, ["a", "text/plain", []]] }]);

    let error = runner
        .probe_error("probe", to(&["ada@example.org", "nobody@example.org", "bo@example.org"]));
    assert_says(error, &["recipient nobody@example.org", "no one got the mail", "550"]);

    runner.probe("probe", json!([mail("ada@bücher.example", "s", json!([]))]));
    let [sent] = &server.inbox()[..] else { panic!("one mail") };
    assert_eq!(sent["to"], json!(["ada@xn--bcher-kva.example"]));
    assert_says(&sent["text"], &["<shop@xn--bro-hoa.example>", ".1@xn--bro-hoa.example>"]);
}

#[test]
fn a_relay_that_refuses_its_greeting_is_an_outage() {
    is_an_outage("closed", "554");
}

#[test]
fn a_relay_that_refuses_the_sender_only_at_a_recipient_is_an_outage() {
    is_an_outage("sender", "Sender address rejected");
}

#[test]
fn a_relay_that_never_greets_is_an_outage_whatever_the_timeout() {
    let server = SmtpServer::start(None);
    let world = World::without_database().with_tenant(&server.setting());
    server.set_fault("silent");
    let runner = world.runner();
    runner.deploy("probe", "attempts = 1\ntimeout = '1s'");
    let id = runner.enqueue("probe", json!([mail("a@example.org", "s", json!([]))]));
    runner.until_logged("the relay takes no mail");
    server.set_fault("");
    runner.job_when(&id, "done");
}

#[test]
fn an_attempt_that_has_sent_one_mail_pays_for_failing_at_the_next() {
    let server = SmtpServer::start(None);
    let world = World::without_database().with_tenant(&server.setting());
    let mails = ["last@example.org", "a@example.org"].map(|to| mail(to, "s", json!([])));
    assert_says(world.probe().probe_error("probe", json!(mails)), &["554"]);
    assert_eq!(server.inbox().len(), 1);
}

fn is_an_outage(fault: &str, cause: &str) {
    let server = SmtpServer::start(None);
    let world = World::without_database().with_tenant(&server.setting());
    let runners = [world.probe(), world.runner()];
    assert_says(runners[0].duly(&["doctor"]), &["the relay takes mail from shop@example.com"]);
    server.set_fault(fault);

    let steps = json!([{ "log": "sending" }, mail("a@example.org", "s", json!([]))]);
    let id = runners[0].enqueue("probe", steps);

    let runs =
        || runners.iter().map(|it| it.process.log().matches("sending").count()).sum::<usize>();
    eventually(|| runners.iter().any(|it| it.duly(&["status"]).contains(cause)), true);
    stays(runs, 1);
    assert_says(runners[0].failing_doctor(), &[cause]);
    server.set_fault("");
    runners[0].job_when(&id, "done");
    assert_eq!((server.inbox().len(), &runners[0].queue("probe")["failed"]), (1, &json!(0)));
}

#[test]
fn a_relay_that_falls_silent_after_the_data_does_not_hold_the_attempt() {
    let server = SmtpServer::start(None);
    let world = World::without_database().with_tenant(&server.setting());
    let runner = world.runner();
    runner.deploy("probe", "timeout = '10m'");
    let seen =
        runner.probe("probe", json!([{ "try": mail("silent@example.org", "s", json!([])) }]));
    assert_says(&seen[0], &["transient", "may or may not send it"]);
}
