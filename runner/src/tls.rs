//! TLS settings for outgoing connections.

use std::sync::{Arc, LazyLock};

use rustls::{ClientConfig, ConfigBuilder, RootCertStore, WantsVerifier, crypto::CryptoProvider};
use tokio::io::{AsyncRead, AsyncWrite};

pub static SYSTEM_ROOTS: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    Arc::new(roots)
});

/// A connection, with or without TLS.
pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// Chooses the cryptography for every library that makes TLS connections.
#[expect(deprecated, reason = "sqlx brings ring, and one provider is enough")]
pub fn provider() -> Arc<CryptoProvider> {
    let _ = rustls::crypto::ring::default_provider().install_default();
    CryptoProvider::get_default().expect("it was just installed").clone()
}

pub fn builder() -> ConfigBuilder<ClientConfig, WantsVerifier> {
    ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .expect("ring supports the default versions")
}

/// Verifies servers against the system's roots.
pub fn client() -> ClientConfig {
    builder().with_root_certificates(SYSTEM_ROOTS.clone()).with_no_client_auth()
}

/// Advice on fixing a refused certificate. `None` if the error is about something else.
pub fn fix(error: &str) -> Option<&'static str> {
    match error.contains("invalid peer certificate") {
        true if error.contains("CaUsedAsEndEntity") => Some(
            "The server's certificate is marked as a CA's: make it with \
             `-addext basicConstraints=critical,CA:FALSE`",
        ),
        true => Some(
            "Check the host's name, and that its root is trusted: SSL_CERT_FILE names other roots",
        ),
        false => None,
    }
}
