//! TLS and tokens. A client presents a token's secret. A daemon presents a certificate, which either has a known
//! fingerprint or was issued for its name by a trusted authority.

use std::fmt::{self, Write};
use std::io;
use std::sync::Arc;

use ring::digest::{SHA256, digest};
use tokio::io::{AsyncRead, AsyncWrite, BufReader};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::client::WebPkiServerVerifier;
use tokio_rustls::rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use tokio_rustls::rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms};
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use tokio_rustls::rustls::{
    self, CertificateError, CipherSuite, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
};

/// The name in every certificate that a daemon makes for itself.
pub const SERVER_NAME: &str = "ferricl";

/// HTTP/2's name in a handshake.
pub const ALPN: &[u8] = b"h2";

/// A token's secret. It has no `Display`, and its `Debug` hides it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Secret(String);

impl Secret {
    /// Marks a secret, and holds the version of its form.
    pub const PREFIX: &str = "fcl1_";

    pub fn generate() -> io::Result<Self> {
        let random = ring::rand::generate::<[u8; 24]>(&ring::rand::SystemRandom::new());
        let bytes = random.map_err(|_| io::Error::other("the system gave no random numbers"))?.expose();
        Ok(Self(bytes.iter().fold(String::from(Self::PREFIX), |mut text, byte| {
            let _ = write!(text, "{byte:02x}");
            text
        })))
    }

    pub fn parse(text: &str) -> Option<Self> {
        let plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
        // The secrets that a daemon makes are in lower case.
        let lower = Some(text.to_ascii_lowercase()).filter(|lower| lower.starts_with(Self::PREFIX));
        (plain && (1..=256).contains(&text.len())).then(|| Self(lower.unwrap_or_else(|| text.to_owned())))
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret")
    }
}

/// A SHA-256 hash.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Fingerprint([u8; 32]);

impl Fingerprint {
    pub fn of(bytes: &[u8]) -> Self {
        let mut hash = [0; 32];
        hash.copy_from_slice(digest(&SHA256, bytes).as_ref());
        Self(hash)
    }

    /// Takes hexadecimal digits, with or without the colons that `openssl` prints.
    pub fn parse(text: &str) -> Option<Self> {
        let digits = text.chars().filter(|&c| c != ':').map(|c| u8::try_from(c.to_digit(16)?).ok());
        let digits: [u8; 64] = digits.collect::<Option<Vec<_>>>()?.try_into().ok()?;
        Some(Self(std::array::from_fn(|index| digits[2 * index] << 4 | digits[2 * index + 1])))
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

/// The ciphers of both ends.
#[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds quickly for any board")]
pub fn provider() -> Arc<CryptoProvider> {
    let mut provider = crypto::ring::default_provider();
    // AES-128 is faster than the default AES-256, and is as strong as the key exchange.
    provider.cipher_suites.sort_by_key(|suite| suite.suite() != CipherSuite::TLS13_AES_128_GCM_SHA256);
    Arc::new(provider)
}

/// rustls asks for 4 KiB at a time, and a system call costs more than copying that.
pub fn buffered<S: AsyncRead>(socket: S) -> BufReader<S> {
    BufReader::with_capacity(64 << 10, socket)
}

/// rustls sends 64 KiB at a time unless told otherwise, and each send may have to wake the other end.
pub fn send_more_at_once<Side>(connection: &mut rustls::ConnectionCommon<Side>) {
    connection.set_buffer_limit(Some(256 << 10));
}

/// A handshake failure that a retry would not fix.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Untrusted(String);

fn untrusted(reason: impl Into<String>) -> io::Error {
    io::Error::other(Untrusted(reason.into()))
}

/// Checks certificates against the system's authorities, or those that `SSL_CERT_FILE` or `SSL_CERT_DIR` names.
pub fn authorities() -> io::Result<Arc<WebPkiServerVerifier>> {
    let (found, mut roots) = (rustls_native_certs::load_native_certs(), RootCertStore::empty());
    roots.add_parsable_certificates(found.certs);
    WebPkiServerVerifier::builder_with_provider(roots.into(), provider()).build().map_err(|_| {
        let causes: String = found.errors.iter().map(|error| format!(" ({error})")).collect();
        untrusted(format!(
            "the address has no #sha256=, and this machine trusts no authority{causes}: install ca-certificates, or set \
             SSL_CERT_FILE"
        ))
    })
}

/// Completes a TLS handshake with a daemon that holds the key of the certificate with this fingerprint. With no fingerprint, the
/// certificate must be an authority's for `host`. Either way the handshake names `host`, so an ingress can route by it.
pub async fn secure<S: AsyncRead + AsyncWrite + Unpin>(
    stream: S,
    host: &str,
    fingerprint: Option<Fingerprint>,
) -> io::Result<TlsStream<BufReader<S>>> {
    let (provider, name) = (provider(), ServerName::try_from(host.to_owned()));
    let (verifier, name): (Arc<dyn ServerCertVerifier>, _) = match fingerprint {
        Some(expected) => {
            let pinned = Pinned { expected, algorithms: provider.signature_verification_algorithms };
            (Arc::new(pinned), name.or_else(|_| SERVER_NAME.try_into()))
        }
        None => (authorities()?, name),
    };
    let name = name.map_err(|_| untrusted(format!("no certificate can be for the name `{host}`")))?;
    let mut config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?
        .dangerous()
        .with_custom_certificate_verifier(verifier)
        .with_no_client_auth();
    config.alpn_protocols = vec![ALPN.into()];
    let handshake =
        TlsConnector::from(Arc::new(config)).connect_with(name, buffered(stream), |it| send_more_at_once(it));
    handshake.await.map_err(|error| match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(rustls::Error::General(reason)) => untrusted(reason),
        Some(rustls::Error::InvalidMessage(_)) => {
            untrusted("it does not speak TLS; a daemon with --insecure takes tcp://HOST:PORT")
        }
        Some(rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer)) => untrusted(
            "its certificate is from no authority that this machine trusts: either the address has lost its \
                 #sha256=, or SSL_CERT_FILE must name the authority's certificate",
        ),
        Some(_) => untrusted(format!("the TLS handshake failed: {error}")),
        None => io::Error::other(format!("the TLS handshake failed: {error}")),
    })
}

/// Trusts one certificate, whatever its names, dates and issuer.
#[derive(Debug)]
struct Pinned {
    expected: Fingerprint,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        match Fingerprint::of(certificate) {
            found if found == self.expected => Ok(ServerCertVerified::assertion()),
            found => Err(rustls::Error::General(format!(
                "its certificate has the fingerprint {found}, not the one in the address: it is another server, or \
                 its certificate has been replaced"
            ))),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
