//! Opens a connection: the socket, TLS and authentication. Also sends cancel requests.

use std::{io, net::SocketAddr, sync::Arc};

use bytes::BytesMut;
use postgres_protocol::{
    authentication::{
        md5_hash,
        sasl::{ChannelBinding, SCRAM_SHA_256, SCRAM_SHA_256_PLUS, ScramSha256},
    },
    message::{backend::Message, frontend},
};
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpStream, UnixStream},
};
use tokio_postgres::{Config, config};

use super::{
    tls::{self, Mode},
    url::{Address, Server},
    wire::Wire,
};
use crate::{
    sql::{SqlError, error::Result},
    tls::Stream,
};

/// A connection that is ready for statements.
pub(super) struct Login {
    pub wire: Wire,
    pub canceller: Canceller,
}

/// What is needed to cancel one connection's statement. Only that connection's server or pooler
/// knows the key, so a request cannot cancel another client's statement.
pub(super) struct Canceller {
    address: Arc<Address>,
    server: usize,
    /// The address that was connected to, because the host name may resolve to several machines.
    peer: Option<SocketAddr>,
    is_encrypted: bool,
    /// A server sends its backend's process id, and a pooler makes one up, which is how it is detected.
    pub process_id: i32,
    secret: i32,
}

struct Socket {
    stream: Box<dyn Stream>,
    peer: Option<SocketAddr>,
    /// With TLS, the certificate's digest, for SCRAM channel binding.
    end_point: Option<Vec<u8>>,
    is_encrypted: bool,
}

/// Connects to one of the address's servers.
pub(super) async fn login(address: &Arc<Address>, server: usize) -> Result<Login> {
    let tls = &address.tls;
    match try_login(address, server, tls.mode).await {
        // Retry without TLS, as libpq does: a server may offer TLS but not accept it from this account.
        Err(error) if tls.mode == Mode::IfOffered && !tls.verifies && is_about_tls(&error) => {
            try_login(address, server, Mode::Never).await.or(Err(error))
        }
        login => login,
    }
}

fn is_about_tls(error: &SqlError) -> bool {
    const NO_RULE_FOR_THIS_CONNECTION: &str = "28000";
    match error {
        SqlError::Suspect(error) => error.code.as_deref() == Some(NO_RULE_FOR_THIS_CONNECTION),
        SqlError::Down(outage) => outage.cause.starts_with("TLS"),
        _ => false,
    }
}

async fn try_login(address: &Arc<Address>, server: usize, mode: Mode) -> Result<Login> {
    let Socket { stream, peer, end_point, is_encrypted } =
        open(address, server, None, mode).await?;
    let (mut wire, config) = (Wire::new(stream), &address.config);
    let settings = [
        ("client_encoding", Some("UTF8")),
        ("user", config.get_user()),
        ("database", config.get_dbname()),
        ("options", config.get_options()),
        ("application_name", config.get_application_name().or(Some("duly"))),
    ];
    let settings = settings.into_iter().filter_map(|(name, value)| Some((name, value?)));
    frontend::startup_message(settings, &mut wire.output)?;
    authenticate(&mut wire, config, end_point).await?;

    let address = address.clone();
    let mut canceller = Canceller { address, server, peer, is_encrypted, process_id: 0, secret: 0 };
    wire.exchange(|message| {
        if let Message::BackendKeyData(key) = message {
            (canceller.process_id, canceller.secret) = (key.process_id(), key.secret_key());
        }
        Ok(())
    })
    .await?;
    Ok(Login { wire, canceller })
}

async fn open(
    address: &Address,
    server: usize,
    peer: Option<SocketAddr>,
    mode: Mode,
) -> Result<Socket> {
    let plain = |stream, peer| Socket { stream, peer, end_point: None, is_encrypted: false };
    let (host, port) = match &address.servers[server] {
        Server::Unix(path) => return Ok(plain(Box::new(UnixStream::connect(path).await?), None)),
        Server::Tcp(host, port) => (host.as_str(), *port),
    };
    let mut socket = match peer {
        Some(peer) => TcpStream::connect(peer).await?,
        None => TcpStream::connect((host, port)).await?,
    };
    tune(&socket, &address.config)?;
    let peer = Some(socket.peer_addr()?);
    if mode != Mode::Never {
        let mut request = BytesMut::new();
        frontend::ssl_request(&mut request);
        socket.write_all(&request).await?;
        match (socket.read_u8().await?, mode) {
            (b'S', _) => {
                let stream = address.tls.connect(host, socket).await?;
                let end_point = tls::server_end_point(&stream);
                return Ok(Socket {
                    stream: Box::new(stream),
                    peer,
                    end_point,
                    is_encrypted: true,
                });
            }
            (b'N', Mode::IfOffered) => {}
            (b'N', _) => {
                return Err(SqlError::misconfigured(
                    "the server has no TLS, which `sslmode` needs",
                ));
            }
            _ => {
                return Err(SqlError::Lost("the server does not answer as PostgreSQL does".into()));
            }
        }
    }
    Ok(plain(Box::new(socket), peer))
}

fn tune(socket: &TcpStream, config: &Config) -> io::Result<()> {
    if config.get_keepalives() {
        let mut keepalive = TcpKeepalive::new().with_time(config.get_keepalives_idle());
        if let Some(interval) = config.get_keepalives_interval() {
            keepalive = keepalive.with_interval(interval);
        }
        if let Some(retries) = config.get_keepalives_retries() {
            keepalive = keepalive.with_retries(retries);
        }
        SockRef::from(socket).set_tcp_keepalive(&keepalive)?;
    }
    socket.set_nodelay(true)
}

async fn authenticate(wire: &mut Wire, config: &Config, end_point: Option<Vec<u8>>) -> Result<()> {
    let password = || {
        let missing =
            || SqlError::misconfigured("the server wants a password, and `database` has none");
        config.get_password().ok_or_else(missing)
    };
    let must_bind = config.get_channel_binding() == config::ChannelBinding::Require;
    match (wire.ask().await?, end_point.filter(|_| must_bind)) {
        (Message::AuthenticationSasl(_), Some(end_point)) => {
            let binding = ChannelBinding::tls_server_end_point(end_point);
            scram(wire, SCRAM_SHA_256_PLUS, ScramSha256::new(password()?, binding)).await?;
        }
        _ if must_bind => {
            return Err(SqlError::misconfigured(
                "`channel_binding=require` needs TLS and a SCRAM login",
            ));
        }
        (Message::AuthenticationSasl(_), _) => {
            let login = ScramSha256::new(password()?, ChannelBinding::unsupported());
            scram(wire, SCRAM_SHA_256, login).await?;
        }
        (Message::AuthenticationMd5Password(challenge), _) => {
            let user = config.get_user().unwrap_or_default().as_bytes();
            let digest = md5_hash(user, password()?, challenge.salt());
            frontend::password_message(digest.as_bytes(), &mut wire.output)?;
        }
        (Message::AuthenticationCleartextPassword, _) => {
            frontend::password_message(password()?, &mut wire.output)?;
        }
        (Message::AuthenticationOk, _) => {}
        _ => return Err(SqlError::misconfigured("the server wants a login by GSSAPI or SSPI")),
    }
    Ok(())
}

async fn scram(wire: &mut Wire, mechanism: &str, mut login: ScramSha256) -> Result<()> {
    let broken_off = || SqlError::Lost("the server broke off the SCRAM login".into());
    frontend::sasl_initial_response(mechanism, login.message(), &mut wire.output)?;
    let Message::AuthenticationSaslContinue(challenge) = wire.ask().await? else {
        return Err(broken_off());
    };
    login.update(challenge.data())?;
    frontend::sasl_response(login.message(), &mut wire.output)?;
    let Message::AuthenticationSaslFinal(proof) = wire.ask().await? else {
        return Err(broken_off());
    };
    Ok(login.finish(proof.data())?)
}

impl Canceller {
    /// Returns when the server has taken the cancel request, which does nothing if no statement is
    /// running.
    pub async fn cancel(&self) -> Result<()> {
        let mode = if self.is_encrypted { Mode::Always } else { Mode::Never };
        let mut stream = open(&self.address, self.server, self.peer, mode).await?.stream;
        let mut request = BytesMut::new();
        frontend::cancel_request(self.process_id, self.secret, &mut request);
        stream.write_all(&request).await?;
        stream.flush().await?;
        // The server answers only by closing the connection, without a TLS shutdown, so errors are
        // ignored.
        let _ = stream.read_u8().await;
        Ok(())
    }
}
