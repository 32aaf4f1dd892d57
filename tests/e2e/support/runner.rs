//! The `duly` binary, driven as its users drive it.

use std::{
    fs,
    io::Write,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Command, Output, Stdio},
    sync::Mutex,
};

use rustix::process::{Resource, Rlimit, Signal, setrlimit};
use serde_json::Value;
use tempfile::TempDir;
use ureq::{Agent, http::Request};

use super::{Process, component, eventually, process::program, until};

/// A folder to run `duly` in, with or without a `duly.toml`.
pub struct Setup {
    pub folder: PathBuf,
    pub binary: PathBuf,
    pub environment: Vec<(String, String)>,
    pub limit: Option<(Resource, u64)>,
    _temporary: TempDir,
}

impl Setup {
    pub fn new() -> Self {
        let temporary = TempDir::new().unwrap();
        Self {
            folder: temporary.path().into(),
            binary: program("DULY_TEST_BINARY", env!("CARGO_BIN_EXE_duly")),
            environment: Vec::new(),
            limit: None,
            _temporary: temporary,
        }
    }

    pub fn with_config(config: &str) -> Self {
        let setup = Self::new();
        setup.write("duly.toml", config);
        setup
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.folder.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(&self.binary);
        for variable in ["DULY_URL", "DULY_TOKEN", "DULY_TENANT", "DULY_DATA_DIR", "DULY_LOG"] {
            command.env_remove(variable);
        }
        command.args(args).current_dir(&self.folder).envs(self.environment.clone());
        if let Some((resource, limit)) = self.limit {
            let limit = Rlimit { current: Some(limit), maximum: Some(limit) };
            // SAFETY: the closure makes one system call.
            unsafe { command.pre_exec(move || Ok(setrlimit(resource, limit)?)) };
        }
        command
    }

    pub fn piped(&self, args: &[&str], input: &[u8]) -> Output {
        let mut command = self.command(args);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        child.stdin.take().unwrap().write_all(input).unwrap();
        child.wait_with_output().unwrap()
    }

    /// Runs a command that must succeed, and gives its output.
    #[track_caller]
    pub fn duly(&self, args: &[&str]) -> String {
        let output = self.piped(args, b"");
        assert!(
            output.status.success(),
            "duly {args:?}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8(output.stdout).unwrap().trim_end().into()
    }

    #[track_caller]
    pub fn json(&self, args: &[&str]) -> Value {
        serde_json::from_str(&self.duly(&[args, &["--json"]].concat())).unwrap()
    }

    /// Runs a command that must fail, and gives its complaint.
    #[track_caller]
    pub fn refused(&self, args: &[&str]) -> String {
        let output = self.piped(args, b"");
        assert!(
            !output.status.success(),
            "duly {args:?}: {}",
            String::from_utf8_lossy(&output.stdout)
        );
        String::from_utf8(output.stderr).unwrap()
    }

    pub fn serve(self) -> Runner {
        let (process, url, token) = self.launch();
        let agent = Agent::config_builder().http_status_as_error(false).proxy(None).build().into();
        Runner { process, url, token, tenant: Mutex::new("default".into()), agent, setup: self }
    }

    fn launch(&self) -> (Process, String, String) {
        let data = self.folder.join(".duly");
        let _ = fs::remove_file(data.join("url"));
        let mut serve = self.command(&["serve", "--listen", "127.0.0.1:0"]);
        let mut process = Process::start(&mut serve, &self.folder.join("runner.log"));
        let read =
            |name| fs::read_to_string(data.join(name)).ok().map(|text| text.trim().to_owned());
        let url = process.until_ready(|| read("url"));
        (process, url, read("token").unwrap_or_default())
    }
}

pub struct Runner {
    pub process: Process,
    pub url: String,
    pub token: String,
    /// Whom the methods below act for.
    tenant: Mutex<String>,
    agent: Agent,
    pub setup: Setup,
}

impl std::ops::Deref for Runner {
    type Target = Setup;

    fn deref(&self) -> &Setup {
        &self.setup
    }
}

impl Runner {
    /// `kill -9`, and a new process in the same folder.
    pub fn restart(&mut self) {
        self.process.kill();
        (self.process, self.url, self.token) = self.setup.launch();
    }

    /// Sends SIGTERM, and waits for a clean exit.
    #[track_caller]
    pub fn stop(&mut self) {
        self.process.signal(Signal::TERM);
        assert!(self.process.wait().success());
    }

    /// Acts for this tenant from now on.
    pub fn of(&self, tenant: &str) -> &Self {
        *self.tenant.lock().unwrap() = tenant.into();
        self
    }

    fn tenant(&self) -> String {
        self.tenant.lock().unwrap().clone()
    }

    /// Rewrites `duly.toml` and sends SIGHUP. Gives the line that the runner logs about it.
    pub fn reload(&self, config: &str) -> String {
        let lines = || {
            Vec::from_iter(
                self.process
                    .log()
                    .lines()
                    .filter(|line| line.contains("configuration"))
                    .map(String::from),
            )
        };
        let before = lines().len();
        self.write("duly.toml", config);
        self.process.signal(Signal::HUP);
        until("the reload", || lines().get(before).cloned())
    }

    /// Gives the status and the body. A path without a leading slash is within the tenant.
    pub fn http_as(&self, token: &str, method: &str, path: &str, body: &[u8]) -> (u16, String) {
        let within = if path.starts_with('/') {
            String::new()
        } else {
            format!("/v1/tenants/{}/", self.tenant())
        };
        let mut request =
            Request::builder().method(method).uri(format!("{}{within}{path}", self.url));
        if !token.is_empty() {
            request = request.header("authorization", format!("Bearer {token}"));
        }
        if body.len() > 1 << 16 {
            request = request.header("expect", "100-continue");
        }
        let mut response = self.agent.run(request.body(body).unwrap()).unwrap();
        let body = response.body_mut().with_config().read_to_vec().unwrap();
        (response.status().as_u16(), String::from_utf8_lossy(&body).into_owned())
    }

    pub fn http(&self, method: &str, path: &str, body: impl AsRef<[u8]>) -> (u16, String) {
        self.http_as(&self.token, method, path, body.as_ref())
    }

    #[track_caller]
    pub fn api(&self, method: &str, path: &str, body: impl AsRef<[u8]>) -> Value {
        let (status, body) = self.http(method, path, body);
        assert!(status < 300, "{method} {path}: {status} {body:.2000}");
        serde_json::from_str(&body).unwrap()
    }

    /// Deploys a handler from `guest-handlers/` with its own manifest.
    pub fn deploy_example(&self, name: &str) {
        self.duly(&[
            "deploy",
            component(name).parent().unwrap().to_str().unwrap(),
            "--tenant",
            &self.tenant(),
        ]);
    }

    /// Deploys a component under a name, with more lines for its manifest.
    #[track_caller]
    pub fn deploy_file(&self, name: &str, file: &Path, manifest: &str) -> String {
        self.write(
            &format!("{name}/handler.toml"),
            format!("name = {name:?}\ncomponent = {file:?}\n{manifest}"),
        );
        self.duly(&["deploy", name, "--tenant", &self.tenant()])
    }

    /// Deploys the probe, which does what its payload says.
    #[track_caller]
    pub fn deploy(&self, name: &str, manifest: &str) -> String {
        self.deploy_file(name, &component("probe"), manifest)
    }

    /// `queue` may be followed by a query. Gives the job's id.
    #[track_caller]
    pub fn enqueue(&self, queue: &str, payload: impl ToString) -> String {
        let (queue, query) = queue.split_once('?').unwrap_or((queue, ""));
        let answer = self.api("POST", &format!("queues/{queue}/jobs?{query}"), payload.to_string());
        answer["id"].as_str().unwrap().into()
    }

    pub fn enqueue_all(&self, queue: &str, jobs: impl IntoIterator<Item = Value>) {
        for jobs in Vec::from_iter(jobs).chunks(1000) {
            self.api(
                "POST",
                &format!("queues/{queue}/bulk"),
                serde_json::json!({ "jobs": jobs }).to_string(),
            );
        }
    }

    /// Adds this many jobs that each run these steps on the probe.
    pub fn enqueue_copies(&self, queue: &str, count: usize, steps: Value) {
        self.enqueue_all(queue, vec![serde_json::json!({ "payload": steps.to_string() }); count]);
    }

    /// Runs steps on the probe, and gives what each gave.
    #[track_caller]
    pub fn probe(&self, queue: &str, steps: Value) -> Value {
        self.api("POST", &format!("queues/{queue}/jobs?wait=true&timeout=90s"), steps.to_string())
    }

    /// Runs steps that must kill their job, and gives its error.
    #[track_caller]
    pub fn probe_error(&self, queue: &str, steps: Value) -> String {
        let (status, body) = self.http(
            "POST",
            &format!("queues/{queue}/jobs?wait=true&timeout=90s"),
            steps.to_string(),
        );
        assert_eq!(status, 422, "{body:.2000}");
        serde_json::from_str::<Value>(&body).unwrap()["error"].as_str().unwrap().into()
    }

    #[track_caller]
    pub fn job(&self, id: &str) -> Value {
        self.api("GET", &format!("jobs/{id}"), "")
    }

    /// Waits until the job is in a state, and gives it.
    #[track_caller]
    pub fn job_when(&self, id: &str, state: &str) -> Value {
        let mut job = Value::Null;
        let mut brief = || {
            job = serde_json::from_str(&self.http("GET", &format!("jobs/{id}"), "").1).unwrap();
            if job["state"] == state {
                state.into()
            } else {
                format!("{} {}", job["state"], job["error"])
            }
        };
        eventually::<String, _>(&mut brief, state);
        job
    }

    /// The queue's entry in `status`.
    pub fn queue(&self, name: &str) -> Value {
        let status = until("the status", || {
            Some(self.http("GET", "status", "")).filter(|(code, _)| *code == 200)
        });
        let status: Value = serde_json::from_str(&status.1).unwrap();
        let found = status["queues"].as_array().unwrap().iter().find(|queue| queue["name"] == name);
        found.cloned().unwrap_or_default()
    }

    /// How many jobs are waiting, running, dead and done.
    pub fn counts(&self, name: &str) -> [u64; 4] {
        let queue = self.queue(name);
        ["waiting", "running", "dead", "done"].map(|state| queue[state].as_u64().unwrap())
    }

    /// Waits until the queue is empty, with this many jobs done and none dead.
    #[track_caller]
    pub fn until_done(&self, name: &str, done: u64) {
        eventually(|| self.counts(name), [0, 0, 0, done]);
    }

    #[track_caller]
    pub fn until_logged(&self, text: &str) {
        until(text, || self.process.log().contains(text).then_some(()));
    }
}
