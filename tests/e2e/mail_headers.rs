//! What a handler puts in a mail's headers is what a real parser reads back.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

/// Runs the step, and gives the mail as Python's `email` package reads it.
fn received(runner: &Runner, server: &SmtpServer, step: Value) -> Value {
    runner.probe("probe", json!([step]));
    let mail = server.inbox().pop().unwrap();
    let text = mail["text"].as_str().unwrap();
    assert!(text.is_ascii() && text.lines().all(|line| line.len() <= 998), "{text}");
    let reader = repository().join("tests/e2e/support/read_mail.py");
    let read = output(Command::new("/usr/bin/python3").arg(reader).arg(runner.write("mail", text)));
    let read: Value = serde_json::from_str(&read).unwrap();
    assert_eq!(read["defects"], json!([]), "{text}");
    read
}

#[test]
fn each_header_is_written_by_its_own_grammar() {
    let server = SmtpServer::start(None);
    let world = World::without_database().with_tenant(&server.setting());
    let runner = world.probe();
    let thread = Vec::from_iter((0..40).map(|n| format!("<message-{n}@example.org>")));
    let (link, token) = (format!("<https://example.org/{}>", "u".repeat(300)), "t".repeat(1500));
    #[rustfmt::skip]
    let cases = [
        ("Reply-To", vec![r#""Café Shop" <r@example.org>"#], json!([["Café Shop", "r@example.org"]])),
        ("Reply-To", vec![r#""Müller, Jörg" <j@bücher.example>, "A \"B\"" <a@example.org>"#, "b@example.org"],
            json!([["Müller, Jörg", "j@xn--bcher-kva.example"], ["A \"B\"", "a@example.org"], ["", "b@example.org"]])),
        ("Reply-To", vec!["=?utf-8?q?Caf=C3=A9?= <r@example.org>"], json!([["Café", "r@example.org"]])),
        ("Reply-To", vec!["r@example.org (Café)"], json!([["Café", "r@example.org"]])),
        ("Reply-To", vec!["O'Brien (Café) <r@example.org>"], json!([["O'Brien (Café)", "r@example.org"]])),
        ("Reply-To", vec!["Team: a@example.org;"], json!([["", "a@example.org"]])),
        ("Resent-To", vec!["订单 <a@example.org>"], json!([["订单", "a@example.org"]])),
        ("In-Reply-To", vec!["1@example.org"], json!(["<1@example.org>"])),
        ("References", vec![thread.concat().leak()], json!([thread.join(" ")])),
        ("List-Unsubscribe", vec![&link, "<mailto:u@example.org?subject=arrêt>,<https://example.org/é>"],
            json!([format!("{link}, <mailto:u@example.org?subject=arr%C3%AAt>, <https://example.org/%C3%A9>")])),
        ("List-Id", vec!["Café <news.example.org>"], json!(["Café <news.example.org>"])),
        ("X-Tag", vec!["one", "é  é and  two"], json!(["one", "é  é and  two"])),
        ("X-Token", vec![&token], json!([token])),
    ];
    for (name, values, expected) in cases {
        let headers = Vec::from_iter(values.iter().map(|value| [name, value]));
        let read = received(&runner, &server, json!({ "mail": ["a@example.org", "s", headers] }));
        assert_eq!(read["headers"][name], expected);
    }
    for subject in ["订单 🛒 ".repeat(40) + "end", "=?utf-8?q?x?=".into(), "s".repeat(2000)] {
        let read = received(&runner, &server, json!({ "mail": ["a@example.org", subject, []] }));
        assert_eq!(read["headers"]["Subject"], json!([subject]));
    }

    let sent = server.inbox().len();
    for header in [
        ["Reply-To", "Café"],
        ["Reply-To", "é@example.org"],
        ["References", "<é@example.org>"],
        ["List-Unsubscribe", "<https://example.org"],
        ["List-Unsubscribe", &format!("<https://example.org/{token}>")],
    ] {
        let step = json!({ "try": { "mail": ["a@example.org", "s", [header]] } });
        let refusal = &runner.probe("probe", json!([step]))[0];
        assert_eq!(refusal["kind"], "invalid", "{header:?}");
        assert_says(&refusal["error"], &[header[0]]);
    }
    assert_eq!(server.inbox().len(), sent);
}

#[test]
fn the_names_of_people_and_files_arrive_as_they_were_given() {
    let server = SmtpServer::start(None);
    let world = World::without_database().with_tenant(&server.setting());
    let runner = world.probe();
    let bytes = b"a\nb\r\n.\n";
    for name in [
        "Café & Söhne, Kundendienst für Bestellungen und Rückgaben",
        "O'Brien, \"Pat\" 100%",
        "三月份的订单和发票汇总表",
    ] {
        let mailbox = |address| format!("\"{}\" <{address}>", name.replace('"', "\\\""));
        let to = [mailbox("a@example.org"), mailbox("b@bücher.example")];
        let file = (name.repeat(3), "text/csv", bytes);

        let read = received(
            &runner,
            &server,
            json!({ "mail-file": [mailbox("s@example.org"), to, file] }),
        );

        let recipients = ["a@example.org", "b@xn--bcher-kva.example"];
        assert_eq!(read["headers"]["From"], json!([[name, "s@example.org"]]));
        assert_eq!(read["headers"]["To"], json!(recipients.map(|address| [name, address])));
        assert_eq!(read["files"], json!([[file.0, bytes]]));
        assert_eq!(server.inbox().pop().unwrap()["to"], json!(recipients));
    }
}
