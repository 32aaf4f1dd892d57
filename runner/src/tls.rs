//! TLS settings for outgoing connections.

use std::sync::{Arc, LazyLock};

use rustls::{ClientConfig, RootCertStore};

static SYSTEM_ROOTS: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    Arc::new(roots)
});

/// Verifies servers against `roots`, or else against the system's.
#[expect(deprecated, reason = "sqlx and ureq bring ring, and one provider is enough")]
pub fn client(roots: Option<Arc<RootCertStore>>) -> ClientConfig {
    ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into())
        .with_safe_default_protocol_versions()
        .expect("ring supports the default versions")
        .with_root_certificates(roots.unwrap_or_else(|| SYSTEM_ROOTS.clone()))
        .with_no_client_auth()
}
