//! The daemon's certificate: the operator's, or one that it makes and keeps.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use ferricl_proto::tls::{ALPN, Fingerprint, SERVER_NAME, provider};
use rcgen::{CertificateParams, DnType, KeyPair};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::store;

/// Two PEM files.
pub struct Files {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

#[derive(Clone)]
pub struct Certificate {
    pub acceptor: TlsAcceptor,
    pub fingerprint: Fingerprint,
}

impl Files {
    /// The daemon's own, which are made the first time. A damaged pair is never replaced unasked, because every
    /// address that has been handed out holds its fingerprint.
    pub fn own(state_dir: &Path) -> anyhow::Result<Self> {
        let files = Self { certificate: state_dir.join("tls/certificate.pem"), key: state_dir.join("tls/key.pem") };
        if !files.certificate.exists() {
            let mut params = CertificateParams::new([SERVER_NAME, "localhost"].map(String::from))?;
            params.distinguished_name.push(DnType::CommonName, SERVER_NAME);
            let key = KeyPair::generate()?;
            // The certificate comes last, so a start that is cut short leaves none without its key.
            store::write(&files.key, key.serialize_pem().as_bytes())?;
            store::write(&files.certificate, params.self_signed(&key)?.pem().as_bytes())?;
        }
        Ok(files)
    }

    pub fn load(&self) -> anyhow::Result<Certificate> {
        let unreadable = |what, path: &Path| format!("cannot read a PEM {what} from {}", path.display());
        let chain = CertificateDer::pem_file_iter(&self.certificate).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        let chain = chain.with_context(|| unreadable("certificate", &self.certificate))?;
        let fingerprint = Fingerprint::of(chain.first().with_context(|| unreadable("certificate", &self.certificate))?);
        let key = PrivateKeyDer::from_pem_file(&self.key).with_context(|| unreadable("key", &self.key))?;
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, key)
            .with_context(|| {
                format!("cannot use {} as the key of {}", self.key.display(), self.certificate.display())
            })?;
        config.alpn_protocols = vec![ALPN.into()];
        Ok(Certificate { acceptor: Arc::new(config).into(), fingerprint })
    }
}
