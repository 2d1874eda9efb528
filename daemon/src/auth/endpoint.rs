//! What a client's address holds besides its token.

use std::sync::Arc;

use ferricl_net::address::{Address, parse_authority, parse_host};
use ferricl_net::tls::Secret;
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

impl Endpoint {
    /// Checks `written`, which is `HOST`, `HOST:PORT`, or empty for the daemon's own. Returns a function from a token's
    /// secret to its address.
    pub fn locate(&self, written: &str, trust: Trust) -> Result<impl FnOnce(Secret) -> String + use<>, Status> {
        let (host, port) = match written {
            "" => (self.host.clone(), self.port),
            _ => parse_authority(written)
                .or_else(|_| parse_host(written).map(|host| (host, self.port)))
                .map_err(|problem| Status::invalid_argument(format!("`{written:.100}` is not a host: {problem}")))?,
        };
        let certificate = self.certificate.get();
        let by_name = trust == Trust::Name || (trust == Trust::Unspecified && certificate.is_trusted_for(&host));
        let fingerprint = (!by_name).then_some(certificate.fingerprint);
        Ok(move |secret| Address::Tls { host, port, secret, fingerprint }.with_secret())
    }
}
