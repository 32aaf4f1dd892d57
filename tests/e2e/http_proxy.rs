//! Outgoing HTTP through Tinyproxy.

use std::{net::TcpStream, process::Command};

use serde_json::json;

use crate::support::*;

struct Tinyproxy {
    port: u16,
    process: Process,
    _folder: Setup,
}

impl Tinyproxy {
    fn start() -> Self {
        let (folder, port) = (Setup::new(), free_port());
        let settings =
            format!("Listen 127.0.0.1\nPort {port}\nBasicAuth shop hunter2\nLogLevel Connect\n");
        let mut command = Command::new("tinyproxy");
        command.args(["-d", "-c"]).arg(folder.write("conf", settings));
        let mut process = Process::start(&mut command, &folder.folder.join("log"));
        process.until_ready(|| TcpStream::connect(("127.0.0.1", port)).ok());
        Self { port, process, _folder: folder }
    }

    fn setting(&self, password: &str) -> String {
        format!("http-proxy = 'http://shop:{password}@127.0.0.1:{}'\n", self.port)
    }

    /// The first line of each request.
    fn requests(&self) -> Vec<String> {
        let log = self.process.log();
        let requests = log.lines().filter(|line| line.contains("Request ("));
        requests.map(|line| line.rsplit_once("): ").unwrap().1.replace(" HTTP/1.1", "")).collect()
    }
}

#[test]
fn requests_go_through_the_proxy_unless_their_host_is_excepted() {
    let (proxy, certificate) = (Tinyproxy::start(), Certificate::new());
    let servers = [None, Some(&certificate), None].map(|tls| WebServer::start(&["200 OK"], tls));
    let [plain, secure, inside] = servers.each_ref().map(|server| server.port);
    let urls = [
        format!("http://127.0.0.1:{plain}"),
        format!("https://127.0.0.1:{secure}"),
        format!("http://127.0.0.1:{inside}"),
    ];
    let world = World::without_database();
    let config = |password| {
        let hosts = format!("http-hosts = {urls:?}\nno-proxy = [{:?}]", urls[2]);
        world.config(None, None) + &proxy.setting(password) + &hosts
    };
    let mut setup = Setup::with_config(&config("hunter2"));
    setup.environment.push(certificate.trust());
    let runner = setup.serve();
    runner.deploy("probe", "attempts = 1");

    for (url, server) in urls.iter().zip(&servers) {
        let steps = json!([{ "http": [format!("{url}/hook?a=1"), "hello"] }]);
        assert_eq!(runner.probe("probe", steps), json!([[200, "thanks"]]));
        let request = server.requests().concat().to_lowercase();
        assert!(
            request.starts_with("post /hook?a=1 ") && !request.contains("proxy-auth"),
            "{request}"
        );
    }
    let expected = [format!("POST {}/hook?a=1", urls[0]), format!("CONNECT 127.0.0.1:{secure}")];
    assert_eq!(proxy.requests(), expected);
    assert_says(runner.duly(&["doctor"]), &["the proxy at 127.0.0.1"]);

    runner.reload(&config("hunter3"));
    let refused =
        runner.job_when(&runner.enqueue("probe", json!([{ "http": [urls[1], ""] }])), "dead");
    assert_says(&refused["history"], &["the `http-proxy` opened no tunnel", "401"]);
    assert!(!refused.to_string().contains("hunter"));
}

#[test]
fn a_proxy_opens_no_way_to_a_private_address() {
    let (proxy, server) = (Tinyproxy::start(), WebServer::start(&["200 OK"], None));
    let [name, any, address] =
        ["localhost", "*", "127.0.0.1"].map(|it| format!("http://{it}:{}", server.port));
    let world = World::without_database();
    let config = |hosts: &[&String]| {
        format!("{}{}http-hosts = {hosts:?}", world.config(None, None), proxy.setting("hunter2"))
    };
    let runner = Setup::with_config(&config(&[])).serve();
    runner.deploy("probe", "attempts = 1");
    let steps = json!([{ "http": [name, ""] }]);

    for hosts in [&name, &any] {
        runner.reload(&config(&[hosts]));
        assert_says(runner.probe_error("probe", steps.clone()), &["DestinationIpProhibited"]);
    }
    // A name that only `*` allows is not left for the proxy to resolve again.
    runner.reload(&config(&[&any, &address]));
    runner.probe("probe", steps);
    assert_eq!(proxy.requests(), [format!("CONNECT 127.0.0.1:{}", server.port)]);
}
