//! A write that this Redis would refuse on any key is refused before the job's SQL commits.

use std::fs;

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use serde_json::{Value, json};

use crate::support::*;

fn words(line: &str) -> Vec<&str> {
    line.split(' ').collect()
}

fn try_step(runner: &Runner, writes: &[&str]) -> Value {
    let writes = Vec::from_iter(writes.iter().map(|line| words(line)));
    runner.probe("probe", json!([{ "try": { "write-now": ["step", [], writes] } }]))[0].take()
}

#[test]
fn a_write_that_can_never_succeed_fails_its_job_before_the_commit() {
    let mut world = World::new(Engine::Sqlite);
    world.redis = RedisServer::with(&["--rename-command", "SPOP", ""]);
    world.redis.run("ACL SETUSER default -setex");
    world.unpaid_orders(1);
    let runner = world.probe();
    let restock = json!({ "execute": ["UPDATE stock SET quantity = quantity + 2", []] });

    for (line, cause) in [
        ("XADD k 0-0 f v", "above 0-0"),
        ("DECRBY k -9223372036854775808", "out of range"),
        ("SPOP k", "cannot use SPOP"),
        ("SETEX k 100 v", "cannot use SETEX"),
    ] {
        let error = runner.probe_error("probe", json!([restock, { "write": words(line) }]));
        assert_says(error, &[cause]);
        assert_eq!(world.stock(), "10", "{line}");
        assert_says(&try_step(&runner, &["RPUSH list a", line])["error"], &[cause]);
        assert_eq!(world.redis.list("list"), [""; 0], "{line}");
    }

    world.redis.run("ACL SETUSER default +setex");
    runner.probe("probe", json!([{ "write": words("SETEX k 100 v") }]));
    assert_eq!(world.redis.ask::<String>("GET k"), "v");
}

#[test]
fn a_step_is_all_or_nothing_with_any_account() {
    let world = World::without_database();
    world.redis.run("SET word w");
    world.redis.run("RPUSH list a");
    world.redis.run("EXPIRE list 1000");
    let runner = world.probe();

    for rights in
        ["-restore -dump", "-copy", "-del", "-unlink", "-set", "resetkeys ~duly:* ~list ~word"]
    {
        world.redis.run(&format!("ACL SETUSER default {rights}"));
        let refusal = try_step(&runner, &["RPUSH list b", "SET new 1", "INCR word"]);
        world.redis.run("ACL SETUSER default +@all allkeys");

        assert!(refusal["error"].is_string(), "{rights}: {refusal}");
        assert_eq!(world.redis.list("list"), ["a"], "{rights}");
        assert!(world.redis.ask::<i64>("TTL list") > 0 && !world.redis.ask::<bool>("EXISTS new"));
        assert_eq!(world.redis.ask::<Vec<String>>("KEYS *scratch*"), [""; 0]);
    }

    world.redis.run("ACL SETUSER default -restore");
    assert_eq!(try_step(&runner, &["RPUSH list b", "INCR new"]), json!([2, 1]));
    assert_eq!(world.redis.leftovers(), [""; 0]);
}

/// Values at the edges of every form of argument.
const ODD: &str = " 0 -1 +1 01 -0 1.5 .5 5. 1e3 1e-999 1e999 inf -inf +inf Infinity nan 0x10 (1 ( \
     281474976710655 -281474976710655 9223372036854775807 -9223372036854775808 \
     9223372036854775808 0-0 0-1 00-0 1-* 0-* 1-2-* 1- -* * 18446744073709551615-18446744073709551615 \
     ~ = NX XX GT CH GET EX KEEPTTL INCR LIMIT MAXLEN NOMKSTREAM left";

/// Ordinary arguments for a syntax from the command table, with some of its options.
fn arguments(syntax: &str, key: &str, random: &mut StdRng) -> Vec<String> {
    let mut forms = Vec::new();
    for term in syntax.split(' ') {
        if let Some(group) = term.strip_suffix("...") {
            forms.extend(group.split(',').collect::<Vec<_>>().repeat(random.random_range(1..3)));
        } else if !term.ends_with([']', '?']) || random.random() {
            let choices = Vec::from_iter(term.trim_matches(['[', ']', '?']).split('|'));
            forms.extend(choices.choose(random).unwrap().split(':'));
        }
    }
    let value = |form: &str| match form {
        "key" => key.into(),
        "near" => ["~", "="].choose(random).unwrap().to_string(),
        "end" => ["LEFT", "RIGHT"].choose(random).unwrap().to_string(),
        "new-id" => ["*", "5-1", "5-*"].choose(random).unwrap().to_string(),
        option if option == option.to_uppercase() => option.into(),
        _ => "5".into(),
    };
    forms.into_iter().map(value).collect()
}

/// Run it on other servers with `DULY_TEST_REDIS`.
#[test]
fn the_command_table_agrees_with_the_server() {
    let table = fs::read_to_string(repository().join("runner/src/model/command/table.rs")).unwrap();
    let (mut random, mut commands) = (StdRng::seed_from_u64(seed()), Vec::new());
    for row in table.lines().filter(|line| line.trim_start().starts_with("spec(\"")) {
        let [_, name, columns, syntax, _] = row.split('"').collect::<Vec<_>>()[..] else {
            panic!("{row}")
        };
        let access = if columns.contains("Read") { "read" } else { "write" };
        for round in 0..4 * syntax.len() {
            let mut args = arguments(syntax, &format!("key-{}", commands.len()), &mut random);
            let is_ordinary = round % 4 == 0;
            if !is_ordinary {
                let (at, odd) = (random.random_range(1..=args.len()), words(ODD));
                let end = args.len().min(at + usize::from(random.random_bool(0.8)));
                let odd = odd.choose(&mut random).filter(|_| random.random_bool(0.9));
                args.splice(at..end, odd.map(|odd| odd.to_string()));
            }
            commands.push((access, is_ordinary, [vec![name.into()], args].concat()));
        }
    }
    assert!(commands.len() > 3000);
    let redis = RedisServer::with(&[]);
    let setup = Setup::with_config(&format!(
        "redis = 'redis://127.0.0.1:{}'\n[tenants.default]\nmax-elements = 1_000_000_000",
        redis.port
    ));
    let mut connection =
        redis::Client::open(("127.0.0.1", redis.port)).unwrap().get_connection().unwrap();

    // A trial stages the writes and applies none, so every key stays fresh.
    let steps = commands.iter().map(|(access, _, words)| json!({ "try": { *access: words } }));
    setup.write("steps", Value::from_iter(steps).to_string());
    let trial = setup.json(&["try", component("probe").to_str().unwrap(), "@steps"]);
    let ours: Vec<Value> = serde_json::from_str(trial["result"].as_str().unwrap()).unwrap();

    assert_eq!(ours.len(), commands.len());
    let mut disagreements = Vec::new();
    for ((_, is_ordinary, words), ours) in commands.iter().zip(ours) {
        redis::cmd("FLUSHALL").exec(&mut connection).unwrap();
        let refusal = redis::Cmd::new().arg(words).exec(&mut connection).err();
        // LSET needs its list, which is the key's doing.
        let refusal = refusal.filter(|error| error.detail() != Some("no such key"));
        match (ours.get("error"), refusal) {
            (None, Some(error)) => disagreements.push(format!("{words:?}: Redis says {error}")),
            (Some(error), None) if *is_ordinary => {
                disagreements.push(format!("{words:?}: duly says {error}"))
            }
            _ => {}
        }
    }
    assert!(disagreements.is_empty(), "{}", disagreements.join("\n"));
}
