//! TLS as libpq's `sslmode` and its files describe it, except that `require` verifies the server.

use std::{collections::BTreeMap, io, sync::Arc};

use anyhow::{Context, Result, bail, ensure};
use rustls::{
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
    sign::{CertifiedKey, SingleCertAndKey},
};
use sha2::{Digest, Sha256, Sha384, Sha512};
use tokio::net::TcpStream;
use tokio_rustls::{TlsConnector, client::TlsStream};
use x509_cert::{
    Certificate,
    der::{Decode, oid::db::rfc5912 as algorithm},
};

use super::verify::{Verifier, Verify};
use crate::{sql::SqlError, tls};

pub(super) const PARAMETERS: [&str; 4] = ["sslmode", "sslrootcert", "sslcert", "sslkey"];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mode {
    Never,
    IfOffered,
    Always,
}

pub(super) struct Tls {
    pub mode: Mode,
    pub verifies: bool,
    connector: TlsConnector,
}

impl Tls {
    pub fn new(given: &BTreeMap<&str, String>) -> Result<Self> {
        let get = |name| given.get(name).map(String::as_str);
        let roots = get("sslrootcert").filter(|&file| file != "system");
        let roots = roots.map(|file| certificates("sslrootcert", file)).transpose()?;
        // Anyone can get a certificate from the system's roots, so with those the name must match.
        let (mode, verify) = match (get("sslmode"), get("sslrootcert")) {
            (Some("disable"), _) => (Mode::Never, Verify::Nothing),
            (None | Some("allow" | "prefer"), None) => (Mode::IfOffered, Verify::Nothing),
            (None | Some("allow" | "prefer"), _) if roots.is_some() => {
                (Mode::IfOffered, Verify::Issuer)
            }
            (Some("verify-ca"), _) if roots.is_some() => (Mode::Always, Verify::Issuer),
            (None | Some("allow" | "prefer" | "require" | "verify-ca" | "verify-full"), _) => {
                (Mode::Always, Verify::IssuerAndName)
            }
            _ => bail!("`sslmode` is disable, allow, prefer, require, verify-ca or verify-full"),
        };
        let verifier = Verifier::new(verify, roots.unwrap_or_default());
        let verifier = verifier.context("`sslrootcert` holds no usable root")?;
        let builder =
            tls::builder().dangerous().with_custom_certificate_verifier(Arc::new(verifier));
        let config = match (get("sslcert"), get("sslkey")) {
            (None, None) => builder.with_no_client_auth(),
            (Some(certificate), Some(key)) => {
                let unreadable =
                    || format!("cannot use `sslkey`, {key}: it must be PEM, with no passphrase");
                let key = PrivateKeyDer::from_pem_file(key).with_context(unreadable)?;
                let key =
                    tls::provider().key_provider.load_private_key(key).with_context(unreadable)?;
                // Not `with_client_auth_cert`, which reads only certificates of version 3.
                let own = CertifiedKey::new(certificates("sslcert", certificate)?, key);
                builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(own)))
            }
            _ => bail!("`database` needs both `sslcert` and `sslkey`"),
        };
        Ok(Self { mode, verifies: verify != Verify::Nothing, connector: Arc::new(config).into() })
    }

    pub async fn connect(
        &self,
        host: &str,
        socket: TcpStream,
    ) -> Result<TlsStream<TcpStream>, SqlError> {
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        self.connector.connect(name, socket).await.map_err(|error| {
            if error.kind() != io::ErrorKind::InvalidData {
                return error.into();
            }
            let fix = match error.to_string() {
                text if text.contains("UnsupportedCertVersion") => {
                    "Only a certificate of X.509 version 3 can be verified: reissue it with a \
                     subjectAltName, or use `sslmode=prefer` without `sslrootcert`"
                }
                text if text.contains("not valid for any names") => {
                    "Reissue it with a subjectAltName, or use `sslmode=verify-ca` with `sslrootcert=FILE`"
                }
                text if text.contains("not valid for name") => {
                    "Use that name, or `sslmode=verify-ca` with `sslrootcert=FILE`"
                }
                _ => {
                    "Name its issuer with `sslrootcert=FILE`, or encrypt without verifying, with \
                     `sslmode=prefer` and no roots"
                }
            };
            SqlError::misconfigured(format!("TLS failed: {error}. {fix}"))
        })
    }
}

fn certificates(parameter: &str, file: &str) -> Result<Vec<CertificateDer<'static>>> {
    let read = CertificateDer::pem_file_iter(file).and_then(Result::from_iter);
    let found: Vec<_> = read.with_context(|| format!("cannot read `{parameter}`, {file}"))?;
    ensure!(!found.is_empty(), "`{parameter}`, {file}, holds no PEM certificate");
    Ok(found)
}

/// The digest of the server's certificate that binds a SCRAM login to this connection (RFC 5929).
pub(super) fn server_end_point(stream: &TlsStream<TcpStream>) -> Option<Vec<u8>> {
    let certificate = stream.get_ref().1.peer_certificates()?.first()?;
    Some(match Certificate::from_der(certificate).ok()?.signature_algorithm.oid {
        algorithm::SHA_384_WITH_RSA_ENCRYPTION | algorithm::ECDSA_WITH_SHA_384 => {
            Sha384::digest(certificate).to_vec()
        }
        algorithm::SHA_512_WITH_RSA_ENCRYPTION | algorithm::ECDSA_WITH_SHA_512 => {
            Sha512::digest(certificate).to_vec()
        }
        _ => Sha256::digest(certificate).to_vec(),
    })
}
