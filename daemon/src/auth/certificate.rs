//! The daemon's certificate: the operator's, or one that it makes and keeps.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use ferricl_net::address::without_zone;
use ferricl_net::tls::{self, ALPN, Fingerprint, SERVER_NAME, provider};
use parking_lot::Mutex;
use rcgen::{CertificateParams, DnType, KeyPair};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::client::WebPkiServerVerifier;
use tokio_rustls::rustls::client::danger::ServerCertVerifier;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use tokio_rustls::rustls::server::ParsedCertificate;
use tokio_rustls::rustls::{self, CertificateError, RootCertStore, ServerConfig};

use crate::config::file::TlsFiles;
use crate::host::files;

/// Where the certificate comes from.
#[derive(Clone)]
pub enum Source {
    /// The daemon's own, in this state directory.
    Own(PathBuf),
    Operator(TlsFiles),
}

#[derive(Clone)]
pub struct Certificate {
    pub acceptor: TlsAcceptor,
    pub fingerprint: Fingerprint,
    /// Never empty.
    chain: Arc<[CertificateDer<'static>]>,
}

impl Source {
    /// Makes the daemon's own files the first time. A key is never replaced, and nor is a damaged certificate, because
    /// every address that has been handed out holds its fingerprint.
    pub fn load(&self) -> anyhow::Result<Certificate> {
        if let Some(certificate) = self.check()? {
            self.restore()?;
            return Ok(certificate);
        }
        let mut params = CertificateParams::new([SERVER_NAME, "localhost"].map(String::from))?;
        params.distinguished_name.push(DnType::CommonName, SERVER_NAME);
        let (files, key) = (self.files(), KeyPair::generate()?);
        // The key's file holds a copy of the certificate, so addresses stay valid after a crash or the other file's
        // loss.
        files::create(&files.key, (key.serialize_pem() + &params.self_signed(&key)?.pem()).as_bytes())?;
        self.restore()?;
        files.load()
    }

    /// Reads what [`Self::load`] would, and writes nothing. `None` if the daemon has yet to make its own.
    pub fn check(&self) -> anyhow::Result<Option<Certificate>> {
        let mut files = self.files();
        if let Self::Operator(_) = self {
            return files.load().map(Some);
        }
        if !is_present(&files.certificate) {
            if !is_present(&files.key) {
                return Ok(None);
            }
            if copy_in(&files.key)?.is_none() {
                bail!(
                    "{} is missing, and every address holds its fingerprint: restore it, or remove {} to start afresh",
                    files.certificate.display(),
                    files.key.display()
                );
            }
            files.certificate.clone_from(&files.key);
        }
        let certificate = files.load()?;
        ensure!(!certificate.has_broken_signature(), "{} is damaged: restore it", files.certificate.display());
        Ok(Some(certificate))
    }

    fn restore(&self) -> anyhow::Result<()> {
        let files = self.files();
        if !is_present(&files.certificate)
            && let Some(copy) = copy_in(&files.key)?
        {
            files::create(&files.certificate, copy.as_bytes())?;
        }
        Ok(())
    }

    fn files(&self) -> TlsFiles {
        match self {
            Self::Own(dir) => TlsFiles { certificate: dir.join("tls/certificate.pem"), key: dir.join("tls/key.pem") },
            Self::Operator(files) => files.clone(),
        }
    }

    /// Changes when the operator's files do.
    fn stamp(&self) -> Stamp {
        let Self::Operator(TlsFiles { certificate, key }) = self else { return Stamp::default() };
        [certificate, key]
            .map(|path| fs::metadata(path).ok().map(|it| (it.ino(), it.len(), it.ctime(), it.ctime_nsec())))
    }
}

type Stamp = [Option<(u64, u64, i64, i64)>; 2];

/// A dangling link counts as present, because its target may be on a disk that is not mounted yet.
fn is_present(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

/// The PEM certificate in a key's file, and nothing else of it.
fn copy_in(key: &Path) -> anyhow::Result<Option<String>> {
    const END: &str = "-----END CERTIFICATE-----";
    let text = fs::read_to_string(key).with_context(|| format!("cannot read {}", key.display()))?;
    let rest = text.find("-----BEGIN CERTIFICATE-----").map(|start| &text[start..]);
    Ok(rest.and_then(|rest| rest.split_once(END)).map(|(copy, _)| format!("{copy}{END}\n")))
}

impl TlsFiles {
    fn load(&self) -> anyhow::Result<Certificate> {
        let unreadable = |what, path: &Path| format!("cannot read a PEM {what} from {}", path.display());
        let chain = read_chain(&self.certificate).with_context(|| unreadable("certificate", &self.certificate))?;
        let key = files::read(&self.key).and_then(|text| Ok(PrivateKeyDer::from_pem_slice(&text)?));
        let key = key.with_context(|| unreadable("key", &self.key))?;
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain.clone(), key)
            .with_context(|| {
                format!("cannot use {} as the key of {}", self.key.display(), self.certificate.display())
            })?;
        config.alpn_protocols = vec![ALPN.into()];
        Ok(Certificate {
            acceptor: Arc::new(config).into(),
            fingerprint: Fingerprint::of(&chain[0]),
            chain: chain.into(),
        })
    }
}

fn read_chain(path: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let chain: Vec<_> = CertificateDer::pem_slice_iter(&files::read(path)?).collect::<Result<_, _>>()?;
    ParsedCertificate::try_from(chain.first().context("it holds none")?).context("it is damaged")?;
    Ok(chain)
}

impl Certificate {
    /// Whether a client that trusts this machine's authorities would accept it for `host`.
    pub fn is_trusted_for(&self, host: &str) -> bool {
        tls::authorities().is_ok_and(|authorities| self.verify(&authorities, without_zone(host)).is_ok())
    }

    /// A changed byte may leave a certificate readable, but with another fingerprint. Its own signature shows that.
    fn has_broken_signature(&self) -> bool {
        let mut itself = RootCertStore::empty();
        itself.add_parsable_certificates([self.chain[0].clone()]);
        WebPkiServerVerifier::builder_with_provider(itself.into(), provider())
            .build()
            .is_ok_and(|verifier| self.verify(&verifier, SERVER_NAME) == Err(CertificateError::BadSignature.into()))
    }

    fn verify(&self, verifier: &WebPkiServerVerifier, host: &str) -> Result<(), rustls::Error> {
        let name = ServerName::try_from(host).map_err(|_| CertificateError::NotValidForName)?;
        verifier.verify_server_cert(&self.chain[0], &self.chain[1..], &name, &[], UnixTime::now()).map(drop)
    }
}

/// The certificate that new connections are shown. It is read again when the operator's files change, because most
/// tools that renew a certificate send no signal.
pub struct CurrentCertificate(Mutex<(Source, Stamp, Certificate)>);

impl CurrentCertificate {
    pub fn load(source: Source) -> anyhow::Result<Self> {
        let (stamp, certificate) = (source.stamp(), source.load()?);
        Ok(Self(Mutex::new((source, stamp, certificate))))
    }

    pub fn replace(&self, Self(new): Self) {
        *self.0.lock() = new.into_inner();
    }

    pub fn get(&self) -> Certificate {
        let (source, seen, certificate) = &mut *self.0.lock();
        let stamp = source.stamp();
        if std::mem::replace(seen, stamp) != stamp {
            match source.load() {
                Ok(renewed) => {
                    tracing::info!(sha256 = %renewed.fingerprint, "read the certificate again");
                    *certificate = renewed;
                }
                Err(error) => tracing::warn!("keeping the certificate in use: {error:#}"),
            }
        }
        certificate.clone()
    }
}
