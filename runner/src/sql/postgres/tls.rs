//! `sslmode` and `sslrootcert` in a PostgreSQL URL.

use std::sync::Arc;

use anyhow::{Context, Result};
use rustls::{
    RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};
use tokio_postgres_rustls::MakeRustlsConnect;

/// Gives the URL as the driver takes it, and its TLS settings. TLS is used only if the URL asks for
/// it, and then the server's certificate and name are always verified.
pub(super) fn from_url(url: &str) -> Result<(String, MakeRustlsConnect)> {
    let (base, query) = url.split_once('?').unwrap_or((url, ""));
    let mut kept = vec!["sslmode=disable"];
    let mut roots = None;
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        match pair.split_once('=') {
            Some(("sslmode", "disable" | "allow" | "prefer")) => {}
            Some(("sslmode", "require" | "verify-ca" | "verify-full")) => {
                kept[0] = "sslmode=require"
            }
            Some(("sslrootcert", path)) => roots = Some(read_roots(path)?),
            _ => kept.push(pair),
        }
    }
    let config = crate::tls::client(roots.map(Arc::new));
    Ok((format!("{base}?{}", kept.join("&")), MakeRustlsConnect::new(config)))
}

fn read_roots(path: &str) -> Result<RootCertStore> {
    let path = percent_encoding::percent_decode_str(path).decode_utf8()?;
    let context = || format!("cannot read `sslrootcert`, {path}");
    let mut roots = RootCertStore::empty();
    for certificate in CertificateDer::pem_file_iter(&*path).with_context(context)? {
        roots.add(certificate.with_context(context)?)?;
    }
    Ok(roots)
}
