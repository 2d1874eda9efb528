//! What a client's address holds besides its token.

use std::sync::Arc;

use ferricl_net::address::{Address, parse_authority, parse_host};
use ferricl_net::tls::{Fingerprint, Secret};
use ferricl_proto::v1::Trust;
use tonic::Status;

use super::certificate::CurrentCertificate;

/// Where the daemon serves TLS.
#[derive(Clone)]
pub struct Endpoint {
    pub host: String,
    pub port: u16,
    pub certificate: Arc<CurrentCertificate>,
}

/// How one client reaches the daemon, and how it verifies the certificate.
pub struct Location {
    host: String,
    port: u16,
    fingerprint: Option<Fingerprint>,
}

impl Endpoint {
    /// `written` is `HOST`, `HOST:PORT`, or empty for the daemon's own.
    pub fn locate(&self, written: &str, trust: Trust) -> Result<Location, Status> {
        let (host, port) = match written {
            "" => (self.host.clone(), self.port),
            _ => parse_authority(written)
                .or_else(|_| parse_host(written).map(|host| (host, self.port)))
                .map_err(|problem| Status::invalid_argument(format!("`{written:.100}` is not a host: {problem}")))?,
        };
        let certificate = self.certificate.get();
        let by_name = trust == Trust::Name || (trust == Trust::Unspecified && certificate.is_trusted_for(&host));
        Ok(Location { host, port, fingerprint: (!by_name).then_some(certificate.fingerprint) })
    }
}

impl Location {
    pub fn address(self, secret: Secret) -> String {
        Address::Tls { host: self.host, port: self.port, secret, fingerprint: self.fingerprint }.with_secret()
    }
}
