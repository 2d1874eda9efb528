//! The daemon's own certificate is never lost, and an authority's renews under the same addresses.

use std::fs;
use std::io::Read;
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;

use ferricl_integration_tests::{Daemon, Running, Transport, ferricl};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

use crate::{allocates, assert_fails, client, devices, host_and_port, open, output, token, version_1};

fn serve(state: &Path) -> Command {
    let mut command = ferricl();
    command.args(["serve", "--listen", "127.0.0.1:0", "--state-dir"]).arg(state).arg("--runtime-dir").arg(state);
    command
}

#[test]
fn a_key_whose_certificate_is_missing_is_not_overwritten() {
    let dir = version_1::copy();
    let (state, key) = (dir.path().join("state"), dir.path().join("state/tls/key.pem"));
    let before = fs::read(&key).unwrap();
    fs::remove_file(state.join("tls/certificate.pem")).unwrap();
    assert_fails(serve(&state).arg("--check"), "certificate.pem is missing");
    assert_fails(&mut serve(&state), "certificate.pem is missing");
    assert_eq!(fs::read(&key).unwrap(), before);
}

#[test]
fn a_lost_certificate_comes_back_from_the_keys_file() {
    let state = tempfile::tempdir().unwrap();
    let start = || Daemon::start_with(Transport::Tls, ferricl(), Some(state.path())).address.clone();
    let (first, certificate) = (start(), state.path().join("tls/certificate.pem"));
    let before = fs::read_to_string(&certificate).unwrap();
    fs::remove_file(&certificate).unwrap();
    assert_eq!(start().split_once('#').unwrap().1, first.split_once('#').unwrap().1);
    assert!(fs::read_to_string(&certificate).unwrap() == before && !before.contains("KEY"));
}

#[test]
fn checking_finds_a_damaged_certificate_or_key() {
    let dir = version_1::copy();
    let state = dir.path().join("state");
    assert!(output(serve(&state).arg("--check")).contains("TLS with sha256=66715c30"));
    for (name, damage) in [
        ("certificate.pem", (|_| String::new()) as fn(&str) -> String),
        ("certificate.pem", |text| text[..200].into()),
        ("certificate.pem", |text| text.replace("MIIBhjCC", "MIIBhiCC")),
        // This is within its signature, so the certificate can still be read.
        ("certificate.pem", |text| text.replace("BRN30LAa", "BRN31LAa")),
        ("key.pem", |text| text[..100].into()),
    ] {
        let path = state.join("tls").join(name);
        let good = fs::read_to_string(&path).unwrap();
        fs::write(&path, damage(&good)).unwrap();
        assert_fails(serve(&state).arg("--check"), name);
        fs::write(&path, format!("\u{feff}{}", good.replace('\n', "\r\n"))).unwrap();
        output(serve(&state).arg("--check"));
        fs::write(&path, good).unwrap();
    }
}

struct Authority {
    dir: TempDir,
    issuer: CertifiedIssuer<'static, KeyPair>,
}

impl Authority {
    fn new() -> Self {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, "An authority");
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let authority = Self { dir: tempfile::tempdir().unwrap(), issuer };
        fs::write(authority.path("root.pem"), authority.issuer.pem()).unwrap();
        authority.issue("localhost");
        authority
    }

    fn path(&self, name: &str) -> String {
        self.dir.path().join(name).display().to_string()
    }

    fn issue(&self, host: &str) {
        let key = KeyPair::generate().unwrap();
        let certificate = CertificateParams::new([host.into()]).unwrap().signed_by(&key, &self.issuer).unwrap();
        fs::write(self.path("key.pem"), key.serialize_pem()).unwrap();
        fs::write(self.path("certificate.pem"), certificate.pem()).unwrap();
    }

    fn trusted_by(&self, mut command: Command) -> Command {
        command.env("SSL_CERT_FILE", self.path("root.pem")).env_remove("SSL_CERT_DIR");
        command
    }

    fn serve(&self, command: Command) -> Daemon {
        let files = ["--tls-certificate", &self.path("certificate.pem"), "--tls-key", &self.path("key.pem")];
        Daemon::start_with_options(Transport::Tls, command, None, &files)
    }
}

#[tokio::test]
async fn an_authoritys_certificate_renews_with_no_address_changing_and_no_session_lost() {
    let authority = Authority::new();
    let daemon = authority.serve(authority.trusted_by(ferricl()));
    let (by_name, pinned) = (token(&daemon, "alice --host localhost"), &daemon.address);
    assert!(!by_name.contains('#') && pinned.contains("@127.0.0.1:") && pinned.contains("#sha256="));
    let mut session = open(&mut client(pinned).await, "cpu0").await.unwrap();
    output(&mut authority.trusted_by(devices(&by_name)));

    // A renewal that has written only one of its files disturbs nobody.
    fs::write(authority.path("key.pem"), KeyPair::generate().unwrap().serialize_pem()).unwrap();
    assert_fails(&mut daemon.manage("reload"), "as the key of");
    output(&mut devices(pinned));

    authority.issue("localhost");
    let program = ["run", "--server", &by_name, "--", "clinfo", "--list"];
    assert!(output(authority.trusted_by(ferricl()).args(program)).contains("ferricl"));
    assert_fails(&mut devices(pinned), "not the one in the address");
    assert!(allocates(&mut session, 1, 4).await);
}

#[test]
fn an_address_without_a_fingerprint_needs_the_right_name_and_a_trusted_authority() {
    let authority = Authority::new();
    let daemon = authority.serve(ferricl());
    assert!(token(&daemon, "unknown-here --host localhost").contains("#sha256="));
    assert!(token(&daemon, "behind-ingress --host cl.example:443 --trust name").ends_with("@cl.example:443"));
    let address = token(&daemon, "alice --host localhost --trust name");
    output(&mut authority.trusted_by(devices(&address)));
    assert_fails(&mut Authority::new().trusted_by(devices(&address)), "certificate");
    authority.issue("other.example");
    assert_fails(&mut authority.trusted_by(devices(&address)), "not valid for name");

    let own = Daemon::start(Transport::Tls);
    assert_fails(&mut authority.trusted_by(devices(own.address.split_once('#').unwrap().0)), "lost its #sha256=");
}

#[test]
fn a_handshake_names_the_addresss_host() {
    let (ingress, address) = (TcpListener::bind("127.0.0.1:0").unwrap(), include_str!("version-1/boss.address"));
    let by_name = format!("localhost:{}", ingress.local_addr().unwrap().port());
    let _client = Running::start(&mut devices(&address.replace(host_and_port(address), &by_name)));
    let (mut stream, mut head) = (ingress.accept().unwrap().0, [0; 5]);
    stream.read_exact(&mut head).unwrap();
    let mut hello = vec![0; u16::from_be_bytes([head[3], head[4]]).into()];
    stream.read_exact(&mut hello).unwrap();
    assert!(String::from_utf8_lossy(&hello).contains("\0\0\x09localhost"));
}
