//! `ferricl serve`.

use std::io::Write;
use std::path::PathBuf;

use ferricl_daemon::agents::choice::AgentName;
use ferricl_daemon::config::file::{Config, MOST_SHARES, TlsFiles};
use ferricl_daemon::config::values::{AnnouncedName, HostAndPort, Number, PeerAddress, Size, Time};
use ferricl_daemon::server::{self, Settings};

#[derive(Clone, clap::Args)]
pub struct Options {
    /// A TOML file of settings, which variables and flags override
    #[arg(long, value_name = "FILE", env = "FERRICL_CONFIG")]
    config: Option<PathBuf>,
    /// Check the settings and print them, without serving
    #[arg(long)]
    check: bool,
    /// Serve only these agents' devices [default: cpu,dsp,opencl] [env: FERRICL_AGENTS]
    #[arg(long, value_name = "AGENT,...", value_delimiter = ',')]
    agents: Vec<AgentName>,
    /// Serve on TCP too, with TLS and tokens. Port 0 takes any free port
    #[arg(long, value_name = "HOST:PORT", env = "FERRICL_LISTEN")]
    listen: Option<HostAndPort>,
    /// Serve TCP with no encryption and no authentication
    #[arg(long)]
    insecure: bool,
    /// A PEM certificate, to use in place of the one that the daemon makes
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_certificate: Option<PathBuf>,
    /// The certificate's PEM key
    #[arg(long, value_name = "FILE", requires = "tls_certificate")]
    tls_key: Option<PathBuf>,
    /// Announce the TCP port by mDNS, for `ferricl discover`
    #[arg(long)]
    announce: bool,
    /// Announce it under this name, not the machine's
    #[arg(long, value_name = "NAME")]
    announce_as: Option<AnnouncedName>,
    /// Make this many shares of each device, for `ferricl device-plugin`
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(..=i64::from(MOST_SHARES)))]
    shares: Option<u32>,
    /// Serve Prometheus metrics at http://HOST:PORT/metrics
    #[arg(long, value_name = "HOST:PORT")]
    metrics: Option<HostAndPort>,
    /// The most memory for all sessions and builds [default: 15/16 of the machine's, or of the control group's]
    #[arg(long, value_name = "SIZE")]
    memory: Option<Size>,
    /// Show each user's metrics to other machines too, and not only to this one
    #[arg(long)]
    metrics_users: bool,
    /// How long open sessions may go on after SIGTERM [default: 30s]
    #[arg(long, value_name = "TIME")]
    drain_timeout: Option<Time>,
    /// How long a session waits for a client whose connection has dropped [default: 24h]
    #[arg(long, value_name = "TIME")]
    resume_grace: Option<Time>,
    /// Allow buffers to go straight to this daemon, named as its `listening on` line names it. It may be repeated
    #[arg(long = "peer", value_name = "ADDRESS")]
    peers: Vec<PeerAddress>,
    /// Where compute.sock and admin.sock go [default: $XDG_RUNTIME_DIR/ferricl, or /run/ferricl for root]
    #[arg(long, value_name = "DIR", env = "FERRICL_RUNTIME_DIR")]
    runtime_dir: Option<PathBuf>,
    /// Where tokens, the certificate and the cache go [default: ~/.local/state/ferricl, or /var/lib/ferricl for root]
    #[arg(long, value_name = "DIR", env = "FERRICL_STATE_DIR")]
    state_dir: Option<PathBuf>,
}

pub async fn serve(options: Options) -> anyhow::Result<()> {
    if options.check {
        drop(writeln!(std::io::stdout(), "{}", Settings::new(options.read_config()?).await?.check().await?));
    } else {
        server::serve(&|| options.clone().read_config()).await?;
    }
    Ok(())
}

impl Options {
    /// The configuration file, with the variables over it, and the flags over those.
    fn read_config(self) -> anyhow::Result<Config> {
        let mut config = self.config.as_deref().map(Config::read).transpose()?.unwrap_or_default();
        let agents = [self.agents, AgentName::from_environment()?].into_iter().find(|agents| !agents.is_empty());
        let tls = self.tls_certificate.zip(self.tls_key).map(|(certificate, key)| TlsFiles { certificate, key });
        config.agents = agents.unwrap_or(config.agents);
        config.listen = self.listen.or(config.listen);
        config.insecure |= self.insecure;
        config.tls = tls.or(config.tls);
        config.announce |= self.announce;
        config.announce_as = self.announce_as.or(config.announce_as);
        config.shares = self.shares.map_or(config.shares, Number);
        config.metrics = self.metrics.or(config.metrics);
        config.metrics_users |= self.metrics_users;
        config.memory = self.memory.or(config.memory);
        config.drain_timeout = self.drain_timeout.or(config.drain_timeout);
        config.resume_grace = self.resume_grace.or(config.resume_grace);
        config.peers = if self.peers.is_empty() { config.peers } else { self.peers };
        config.runtime_dir = self.runtime_dir.or(config.runtime_dir);
        config.state_dir = self.state_dir.or(config.state_dir);
        Ok(config)
    }
}
