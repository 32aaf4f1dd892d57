//! The servers that handlers send mail and requests to.

use std::{
    fs,
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    path::PathBuf,
    process::Command,
    sync::{Arc, Mutex},
    thread,
    time::Duration,
};

use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use serde_json::Value;
use tempfile::TempDir;

use super::{Process, free_port, output, repository};

/// A self-signed certificate for `localhost` and its address.
pub struct Certificate {
    pub file: PathBuf,
    pub key: PathBuf,
    folder: TempDir,
}

impl Certificate {
    pub fn new() -> Self {
        Self::with("DNS:localhost,IP:127.0.0.1", "CA:FALSE")
    }

    pub fn with(names: &str, constraints: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let request = format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=localhost \
             -addext subjectAltName={names} -addext basicConstraints={constraints} -keyout key -out file"
        );
        output(Command::new("openssl").args(request.split_whitespace()).current_dir(&folder));
        Self { file: folder.path().join("file"), key: folder.path().join("key"), folder }
    }

    /// Reissues it as X.509 version 1, which the commands in PostgreSQL's manual give.
    pub fn of_version_1(self) -> Self {
        for command in [
            "req -new -key key -subj /CN=localhost -out request",
            "x509 -req -in request -key key -out file",
        ] {
            output(Command::new("openssl").args(command.split(' ')).current_dir(&self.folder));
        }
        self
    }

    /// The environment variable that makes a runner trust it.
    pub fn trust(&self) -> (String, String) {
        ("SSL_CERT_FILE".into(), self.file.display().to_string())
    }
}

/// aiosmtpd. It answers `busy@` with 451 and `nobody@` with 550, and falls silent after a mail to
/// `silent@`. In EHLO it takes only a whole domain.
pub struct SmtpServer {
    pub port: u16,
    _process: Process,
    folder: TempDir,
}

impl SmtpServer {
    pub fn start(tls: Option<&Certificate>) -> Self {
        let (folder, port) = (TempDir::new().unwrap(), free_port());
        // The package manager's Python, whatever other one comes first on the PATH.
        let mut command = Command::new("/usr/bin/python3");
        command
            .arg(repository().join("tests/e2e/support/smtp_server.py"))
            .arg(port.to_string())
            .arg(folder.path());
        command.args(tls.iter().flat_map(|certificate| [&certificate.file, &certificate.key]));
        let mut process = Process::start(&mut command, &folder.path().join("smtp.log"));
        process.until_ready(|| TcpStream::connect(("127.0.0.1", port)).ok());
        Self { port, _process: process, folder }
    }

    /// The tenant's line in `duly.toml`.
    pub fn setting(&self) -> String {
        format!(
            "smtp = {{ url = 'smtp://127.0.0.1:{}', sender = 'Shop <shop@example.com>' }}",
            self.port
        )
    }

    /// `closed` greets with 554, `silent` does not greet, and `sender` refuses that at each recipient.
    /// A mail to `last@` closes it too. `one-mail` takes no second mail on a connection.
    pub fn set_fault(&self, fault: &str) {
        fs::write(self.folder.path().join("fault"), fault).unwrap();
    }

    /// Each mail's recipients, `to`, its whole `text`, and a number for its `connection`.
    pub fn inbox(&self) -> Vec<Value> {
        let inbox = fs::read_to_string(self.folder.path().join("inbox")).unwrap_or_default();
        inbox.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }
}

/// Keeps each request, and gives the answers in turn: a status line's end and any headers. The last
/// answer repeats.
pub struct WebServer {
    pub port: u16,
    requests: Arc<Mutex<Vec<String>>>,
}

impl WebServer {
    pub fn start(answers: &[&str], tls: Option<&Certificate>) -> Self {
        let (port, requests) = (free_port(), Arc::<Mutex<Vec<String>>>::default());
        let (listener, seen) = (TcpListener::bind(("127.0.0.1", port)).unwrap(), requests.clone());
        let answers: Vec<_> = answers.iter().map(|answer| answer.to_string()).collect();
        let tls = tls.map(|certificate| {
            let chain = vec![CertificateDer::from_pem_file(&certificate.file).unwrap()];
            let key = PrivateKeyDer::from_pem_file(&certificate.key).unwrap();
            #[expect(deprecated, reason = "ring is the one provider that is built")]
            let config = rustls::ServerConfig::builder_with_provider(
                rustls::crypto::ring::default_provider().into(),
            );
            Arc::new(
                config
                    .with_safe_default_protocol_versions()
                    .unwrap()
                    .with_no_client_auth()
                    .with_single_cert(chain, key)
                    .unwrap(),
            )
        });
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                match &tls {
                    Some(tls) => {
                        let server = rustls::ServerConnection::new(tls.clone()).unwrap();
                        answer(rustls::StreamOwned::new(server, stream), &answers, &seen)
                    }
                    None => answer(stream, &answers, &seen),
                };
            }
        });
        Self { port, requests }
    }

    pub fn requests(&self) -> Vec<String> {
        self.requests.lock().unwrap().clone()
    }
}

/// It never answers `/head`, never ends the body of `/body`, and sends that of `/drip` over two seconds.
pub struct SlowServer {
    pub url: String,
    /// Each connection that its client has not closed holds a clone.
    connections: Arc<()>,
}

impl SlowServer {
    pub fn start() -> Self {
        let (port, connections) = (free_port(), Arc::new(()));
        let (listener, counter) =
            (TcpListener::bind(("127.0.0.1", port)).unwrap(), Arc::downgrade(&connections));
        let serve = |mut stream: TcpStream| {
            let mut line = String::new();
            BufReader::new(&stream).read_line(&mut line)?;
            if !line.contains("/head") {
                stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\n.")?;
            }
            for _ in 0..if line.contains("/drip") { 8 } else { 0 } {
                thread::sleep(Duration::from_millis(250));
                stream.write_all(b".")?;
            }
            std::io::copy(&mut stream, &mut std::io::sink())
        };
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let open = counter.upgrade();
                thread::spawn(move || drop((serve(stream), open)));
            }
        });
        Self { url: format!("http://127.0.0.1:{port}"), connections }
    }

    pub fn open_connections(&self) -> usize {
        Arc::strong_count(&self.connections) - 1
    }
}

fn answer(stream: impl Read + Write, answers: &[String], seen: &Mutex<Vec<String>>) -> Option<()> {
    let (mut stream, mut request) = (BufReader::new(stream), String::new());
    let mut read_until = |request: &mut String, end: &str| {
        while !request.ends_with(end) {
            stream.read_line(request).ok().filter(|&len| len > 0)?;
        }
        Some(())
    };
    read_until(&mut request, "\r\n\r\n")?;
    if request.contains("transfer-encoding: chunked") {
        read_until(&mut request, "\r\n0\r\n\r\n")?;
    } else if let Some((_, rest)) = request.to_lowercase().split_once("content-length: ") {
        let length = rest.lines().next()?.parse().ok()?;
        stream.by_ref().take(length).read_to_string(&mut request).ok()?;
    }
    let mut seen = seen.lock().unwrap();
    let answer = &answers[seen.len().min(answers.len() - 1)];
    seen.push(request);
    write!(
        stream.get_mut(),
        "HTTP/1.1 {answer}\r\ncontent-length: 6\r\nconnection: close\r\n\r\nthanks"
    )
    .ok()?;
    stream.get_mut().flush().ok()
}
