//! Verifies as much of a server's certificate as `sslmode` asks for.

use std::sync::Arc;

use rustls::{
    CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{
        WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature_with_raw_key,
    },
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::ParsedCertificate,
};
use x509_cert::{
    Certificate,
    der::{Decode, Encode},
};

use crate::tls;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Verify {
    Nothing,
    Issuer,
    IssuerAndName,
}

#[derive(Debug)]
pub(super) struct Verifier {
    verify: Verify,
    /// The certificates in `sslrootcert`.
    given: Vec<CertificateDer<'static>>,
    roots: Arc<RootCertStore>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    /// Uses the system's roots if `given` is empty.
    pub fn new(verify: Verify, given: Vec<CertificateDer<'static>>) -> Result<Self, Error> {
        let mut roots = RootCertStore::empty();
        given.iter().try_for_each(|root| roots.add(root.clone()))?;
        let roots = match given.is_empty() && verify != Verify::Nothing {
            true => tls::SYSTEM_ROOTS.clone(),
            false => roots.into(),
        };
        let algorithms = tls::provider().signature_verification_algorithms;
        Ok(Self { verify, given, roots, algorithms })
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Self { verify, given, roots, algorithms } = self;
        if *verify == Verify::Nothing {
            return Ok(ServerCertVerified::assertion());
        }
        let (parsed, all) = (ParsedCertificate::try_from(certificate)?, algorithms.all);
        let issued =
            verify_server_cert_signed_by_trust_anchor(&parsed, roots, intermediates, now, all);
        // `openssl req -x509` marks a self-signed certificate as a CA's, and libpq accepts that.
        let is_own_root = |error: &Error| {
            given.contains(certificate) && error.to_string().contains("CaUsedAsEndEntity")
        };
        issued.or_else(|error| if is_own_root(&error) { Ok(()) } else { Err(error) })?;
        if *verify == Verify::IssuerAndName {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        // Verify with the bare key, because rustls cannot parse X.509 version 1, which OpenSSL
        // still makes.
        let key = Certificate::from_der(certificate)
            .and_then(|it| it.tbs_certificate.subject_public_key_info.to_der())
            .or(Err(CertificateError::BadEncoding))?;
        verify_tls13_signature_with_raw_key(message, &key.into(), signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
