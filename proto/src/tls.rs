//! The two halves of trust: a client shows a secret, and a daemon a certificate with a known fingerprint.

use std::fmt::{self, Write};
use std::io;
use std::sync::Arc;

use ring::digest::{SHA256, digest};
use tokio::io::{AsyncRead, AsyncWrite, BufReader};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use tokio_rustls::rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms};
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use tokio_rustls::rustls::{self, CipherSuite, ClientConfig, DigitallySignedStruct, SignatureScheme};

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
        (plain && (1..=256).contains(&text.len())).then(|| Self(text.to_owned()))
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
    // It takes ten rounds where the usual first choice takes fourteen, and is as strong as the key exchange.
    provider.cipher_suites.sort_by_key(|suite| suite.suite() != CipherSuite::TLS13_AES_128_GCM_SHA256);
    Arc::new(provider)
}

/// rustls asks for 4 KiB at a time, and a system call costs more than copying that.
pub fn buffered<S: AsyncRead>(socket: S) -> BufReader<S> {
    BufReader::with_capacity(64 << 10, socket)
}

/// Shakes hands with a daemon, if it holds the key of the certificate with this fingerprint.
pub async fn secure<S: AsyncRead + AsyncWrite + Unpin>(
    stream: S,
    expected: Fingerprint,
) -> io::Result<TlsStream<BufReader<S>>> {
    let provider = provider();
    let verifier = Pinned { expected, algorithms: provider.signature_verification_algorithms };
    let mut config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_no_client_auth();
    config.alpn_protocols = vec![ALPN.into()];
    let name = ServerName::try_from(SERVER_NAME).map_err(io::Error::other)?;
    TlsConnector::from(Arc::new(config)).connect(name, buffered(stream)).await.map_err(|error| {
        match error.get_ref().and_then(|cause| cause.downcast_ref()) {
            Some(rustls::Error::General(reason)) => io::Error::other(reason.clone()),
            Some(rustls::Error::InvalidMessage(_)) => {
                io::Error::other("it does not speak TLS; a daemon with --insecure takes tcp://HOST:PORT")
            }
            _ => io::Error::other(format!("the TLS handshake failed: {error}")),
        }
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
