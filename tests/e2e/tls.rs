//! Encrypted connections, and an account with no more rights than the manual gives it.

use serde_json::json;

use crate::support::*;

const SERVE: [&str; 3] = ["serve", "--listen", "127.0.0.1:0"];

/// A second port, which demands a certificate of its clients.
fn tls_options(certificate: &Certificate) -> Vec<String> {
    let (file, key, port) = (certificate.file.display(), certificate.key.display(), free_port());
    let options = format!(
        "--tls-port {port} --tls-cert-file {file} --tls-key-file {key} --tls-ca-cert-file {file}"
    );
    options.split(' ').map(String::from).collect()
}

fn query(trusted: &Certificate, own: &Certificate) -> String {
    let [cacert, cert, key] = [&trusted.file, &own.file, &own.key].map(|path| path.display());
    format!("?cacert={cacert}&cert={cert}&key={key}")
}

/// Makes the manual's account, and gives the TLS address with its login.
fn admit(redis: &RedisServer) -> String {
    let manual = std::fs::read_to_string(repository().join("docs/redis.md")).unwrap();
    let rule = manual.lines().find(|line| line.starts_with("ACL SETUSER")).unwrap();
    redis.run(&rule.replace("PASSWORD", "hunter2"));
    let port: std::collections::HashMap<String, u16> = redis.ask("CONFIG GET tls-port");
    format!("duly:hunter2@localhost:{}", port["tls-port"])
}

/// Uses wake-ups, events, a result's announcement, and a step that has to be undone.
fn work(runner: &Runner, redis: &RedisServer, prefix: &str) {
    let sources = "[[sources]]\nkind = 'sorted-set'\nkey = 'due'\n[[sources]]\nkind = 'expiry'\npattern = 't:*'";
    runner.deploy("probe", &format!("[config]\nsteps = '[]'\n{sources}"));
    redis.run(&format!("MSET {prefix}a 1 {prefix}text x"));
    let undone = json!({ "write-now": ["step", [], [["INCR", "a"], ["INCR", "text"]]] });
    let results = runner
        .probe("probe", json!([{ "try": undone }, { "read": ["GET", "a"] }, { "fill": 5000 }]));
    assert_says(&results[0], &["not an integer"]);
    assert_eq!(results[1], "1");
    redis.run(&format!("ZADD {prefix}due 0 z"));
    eventually(|| redis.ask::<String>("CLIENT LIST").contains("psub=1"), true);
    redis.run(&format!("SET {prefix}t:1 x PX 20"));
    runner.until_done("probe", 3);
    assert_eq!(redis.ask::<Vec<redis::Value>>("ACL LOG"), []);
}

#[test]
fn redis_with_mutual_tls_and_an_acl_user() {
    let (certificate, stranger) = (Certificate::new(), Certificate::new());
    let options = tls_options(&certificate);
    let redis = RedisServer::with(&Vec::from_iter(options.iter().map(String::as_str)));
    redis.run("CONFIG SET notify-keyspace-events Kgx");
    let url = format!("rediss://{}", admit(&redis));
    let setup = |url: &str, query: &str| Setup::with_config(&format!("redis = '{url}{query}'"));
    let right = query(&certificate, &certificate);

    work(&setup(&url, &right).serve(), &redis, "");

    for (setup, cause) in [
        (setup(&url, &query(&stranger, &certificate)), "certificate"),
        (setup(&url.replace("hunter2", "hunter3"), &right), "fix the user or the password"),
        (setup(&url.replace("rediss", "redis"), ""), "write rediss"),
    ] {
        let refusal = setup.refused(&SERVE);
        assert!(refusal.to_lowercase().contains(cause) && !refusal.contains("hunter"), "{refusal}");
    }
    redis.run("ACL SETUSER duly -@scripting");
    assert_says(setup(&url, &right).piped(&["doctor"], b"").stdout.escape_ascii(), &["evalsha"]);
}

#[test]
fn a_cluster_over_tls_whose_certificate_lacks_the_announced_addresses() {
    let certificate = Certificate::with("DNS:localhost", "CA:FALSE");
    let cluster = Cluster::with(|| {
        [tls_options(&certificate), vec!["--tls-cluster".into(), "yes".into()]].concat()
    });
    let seeds = Vec::from_iter(cluster.nodes.iter().map(admit));
    let url = format!("rediss+cluster://{}{}", seeds[0], query(&certificate, &certificate));
    let runner = Setup::with_config(&format!("redis = '{url}'\n[tenants.a]")).serve();
    work(runner.of("a"), &cluster.nodes[2], "{a}:");

    let by_address =
        Setup::with_config(&format!("redis = '{}'", url.replace("localhost", "127.0.0.1")));
    assert_says(by_address.refused(&SERVE), &["not valid for name"]);
}

#[test]
fn sentinel_over_tls_with_a_password_of_its_own() {
    let certificate = Certificate::with("DNS:localhost", "CA:FALSE");
    let start = |first: &[&str]| {
        let (options, replication) = (tls_options(&certificate), ["--tls-replication", "yes"]);
        let all =
            first.iter().copied().chain(options.iter().map(String::as_str)).chain(replication);
        (RedisServer::with(&Vec::from_iter(all)), options[1].clone())
    };
    let ((redis, port), (sentinel, its_port)) = (start(&[]), start(&["--sentinel"]));
    redis.run("CONFIG SET notify-keyspace-events Kgx");
    admit(&redis);
    sentinel.run(&format!("SENTINEL MONITOR shop 127.0.0.1 {port} 1"));
    sentinel.run("ACL SETUSER default resetpass >guard");

    let query = query(&certificate, &certificate) + "&sentinel-password=guard";
    let url = format!("rediss+sentinel://duly:hunter2@localhost:{its_port}/shop{query}");
    work(&Setup::with_config(&format!("redis = '{url}'")).serve(), &redis, "");
    let mistyped = Setup::with_config(&format!("redis = '{}'", url.replace("/shop", "/shp")));
    assert_says(mistyped.refused(&SERVE), &["shp", "Fix the primary's name"]);
}

crate::on_each_server!(direct: a_database_over_tls_is_verified);

fn a_database_over_tls_is_verified(engine: Engine) {
    let (mut world, certificate, stranger) =
        (World::new(engine), Certificate::new(), Certificate::new());
    world.db_mut().require_tls(&certificate);
    let plain = world.config(None, None);
    let trusting = |certificate: &Certificate| {
        let file = certificate.file.display();
        Setup::with_config(&match engine {
            Engine::MySql => plain.replace("disabled", &format!("verify_identity&ssl-ca={file}")),
            _ => {
                plain.replace("/shop\"", &format!("/shop?sslmode=verify-full&sslrootcert={file}\""))
            }
        })
    };

    let runner = trusting(&certificate).serve();
    runner.deploy("probe", "");
    runner.probe("probe", json!([{ "execute": ["INSERT INTO stock VALUES (1, 12)", []] }]));
    assert_says(runner.duly(&["sql", "SELECT quantity FROM stock"]), &["12"]);
    assert_says(trusting(&stranger).refused(&["sql", "SELECT 1"]), &["certificate"]);
    let plain = plain.replace("/shop\"", "/shop?sslmode=disable\"");
    Setup::with_config(&plain).refused(&["sql", "SELECT 1"]);
}

#[test]
fn the_cli_trusts_the_systems_roots_and_no_others() {
    let certificate = Certificate::new();
    let proxy = WebServer::start(&["418 Teapot"], Some(&certificate));
    let mut setup = Setup::new();
    let url = format!("https://localhost:{}", proxy.port);
    setup.environment = vec![("DULY_URL".into(), url), ("DULY_TOKEN".into(), "t".into())];
    assert_says(setup.refused(&["status"]), &["certificate"]);
    setup.environment.push(certificate.trust());
    assert_says(setup.refused(&["status"]), &["answered 418"]);
}
